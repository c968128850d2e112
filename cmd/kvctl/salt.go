package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type saltJSON struct {
	Tenant string `json:"tenant"`
	keyJSON
	Stripes    uint32 `json:"stripes"`
	State      string `json:"state"`
	ByOperator bool   `json:"by_operator"`
}

func jsonSalt(s *pb.SaltStatus) *saltJSON {
	if s == nil {
		return nil
	}
	return &saltJSON{s.Tenant, jsonKey(string(s.Key)), s.Stripes, s.State, s.ByOperator}
}

func saltTable(w io.Writer, partitions []*pb.PartitionStatus) {
	titled := false
	for _, p := range partitions {
		for _, s := range p.Salts {
			if !titled {
				row(w)
				row(w, "SALTED KEY", "TENANT", "HOME PARTITION", "STRIPES", "STATE", "ASKED BY")
				titled = true
			}
			asker := "cluster"
			if s.ByOperator {
				asker = "operator"
			}
			row(w, string(s.Key), s.Tenant, id(p.Id), count(s.Stripes), s.State, asker)
		}
	}
}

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
		return a.withAdmin(cmd, changes, func(ctx context.Context, admin pb.AdminClient) error {
			salted, err := admin.SaltKey(ctx, &pb.SaltKeyRequest{Tenant: a.tenant, Key: []byte(args[0]), Stripes: *stripes})
			if err != nil {
				return err
			}
			if *stripes != 0 && *stripes != salted.Stripes {
				a.notef("it was salted already, and keeps its stripes; unsalt it to change their number")
			}
			return a.print(struct {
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
			return a.withAdmin(cmd, changes, func(ctx context.Context, admin pb.AdminClient) error {
				folded, err := admin.UnsaltKey(ctx, &pb.UnsaltKeyRequest{Tenant: a.tenant, Key: []byte(args[0])})
				if err != nil {
					return err
				}
				outcome := "was not salted"
				if folded.WasSalted {
					outcome = "is no longer salted"
				}
				return a.print(struct {
					keyJSON
					WasSalted bool `json:"was_salted"`
				}{jsonKey(args[0]), folded.WasSalted}, func(w io.Writer) { linef(w, "%q %s.", args[0], outcome) })
			})
		},
	}
}
