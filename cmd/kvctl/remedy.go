package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func saltCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "salt KEY", Short: "Spread a counter's Adds over stripes", Args: arguments(1, 1),
		Long: `Spread a counter's Adds over stripes, which reads then sum. The key must hold a
number and must not expire. It stays salted until "kvctl key unsalt", or until a
call needs its exact value: incr, put, del or expire.`,
		Example: "  kvctl key salt likes/7\n  kvctl key salt --tenant shop views --stripes 12",
	}
	stripes := cmd.Flags().Uint32("stripes", 0, "how many, from 2 to 128 (default: one for each node)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("stripes") && (*stripes < 2 || *stripes > keyspace.MaxStripes) {
			return usagef("--stripes is %d; it must be 2 to %d", *stripes, keyspace.MaxStripes)
		}
		request := &pb.SaltKeyRequest{Tenant: a.conn.tenant, Key: []byte(args[0]), Stripes: *stripes}
		return call(a.conn, cmd, changes, pb.AdminClient.SaltKey, request, func(salted *pb.SaltKeyResponse) error {
			if *stripes != 0 && *stripes != salted.Stripes {
				a.out.notef("it was salted already, and keeps its stripes; unsalt it to change their number")
			}
			return a.out.print(struct {
				keyJSON
				Stripes uint32 `json:"stripes"`
			}{jsonKey(args[0]), salted.Stripes}, func(w io.Writer) { linef(w, "%q is salted over %d stripes.", args[0], salted.Stripes) })
		})
	}
	return cmd
}

func unsaltCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "unsalt KEY", Short: "Fold a counter's stripes back into it", Args: arguments(1, 1),
		Long:    "Fold a counter's stripes back into it. The cluster then does not salt it by itself\nfor one cool-down.",
		Example: "  kvctl key unsalt likes/7",
		RunE: func(cmd *cobra.Command, args []string) error {
			request := &pb.UnsaltKeyRequest{Tenant: a.conn.tenant, Key: []byte(args[0])}
			return call(a.conn, cmd, changes, pb.AdminClient.UnsaltKey, request, func(folded *pb.UnsaltKeyResponse) error {
				outcome := "was not salted"
				if folded.WasSalted {
					outcome = "is no longer salted"
				}
				return a.out.print(struct {
					keyJSON
					WasSalted bool `json:"was_salted"`
				}{jsonKey(args[0]), folded.WasSalted}, func(w io.Writer) { linef(w, "%q %s.", args[0], outcome) })
			})
		},
	}
}

func cacheCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "cache KEY --staleness DURATION --for DURATION", Short: "Let nodes and clients answer a key from memory for a while", Args: arguments(1, 1),
		Long: `Let nodes and clients answer a key from memory for a while. Reads that set no
max_staleness may then be stale, and carry their age; those that set it keep their
own bound. It is logged as an event, and ends by itself.`,
		Example: "  kvctl key cache --tenant shop product/7 --staleness 5s --for 10m",
	}
	staleness := cmd.Flags().Duration("staleness", 0, "how old an answer may be, up to 1h")
	duration := cmd.Flags().Duration("for", 0, "how long this lasts, up to 24h")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("staleness") || !cmd.Flags().Changed("for") {
			return usagef("give both --staleness and --for, such as --staleness 5s --for 10m")
		}
		request := &pb.CacheKeyRequest{Tenant: a.conn.tenant, Key: []byte(args[0]), Staleness: durationpb.New(*staleness), Duration: durationpb.New(*duration)}
		return call(a.conn, cmd, changes, pb.AdminClient.CacheKey, request, func(cached *pb.CacheKeyResponse) error {
			until := cached.ExpireTime.AsTime()
			return a.out.print(struct {
				keyJSON
				ExpireTime time.Time `json:"expire_time"`
			}{jsonKey(args[0]), until}, func(w io.Writer) {
				linef(w, "Reads of %q may be up to %s stale until %s.", args[0], *staleness, clock(until))
			})
		})
	}
	return cmd
}
