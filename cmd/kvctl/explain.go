package main

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type explainJSON struct {
	Tenant string `json:"tenant"`
	keyJSON
	heatJSON
	Partition partitionJSON `json:"partition"`
	// Span is set if the key is bucketed, and Salt if it is salted.
	Lane    uint32          `json:"lane"`
	Span    *spanJSON       `json:"span,omitempty"`
	Salt    *saltJSON       `json:"salt,omitempty"`
	Stripes []partitionJSON `json:"stripes,omitempty"`
	Reasons []string        `json:"reasons"`
	Events  []eventJSON     `json:"events"`
}

func jsonExplain(tenant, key string, e *pb.ExplainResponse) explainJSON {
	return explainJSON{
		Tenant: tenant, keyJSON: jsonKey(key), heatJSON: jsonHeat(e.Heat), Partition: jsonPartition(e.Partition),
		Lane: e.Lane, Span: jsonSpan(e.Span), Salt: jsonSalt(e.Salt), Stripes: each(e.Stripes, jsonPartition),
		Reasons: listJSON(e.Reasons), Events: each(e.Events, jsonEvent),
	}
}

func explainCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "explain KEY", Short: "Show where a key lives, its load, and what was done about it", Args: arguments(1, 1),
		Example: "  kvctl explain --tenant shop product/7",
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withAdmin(cmd, reads, func(ctx context.Context, admin pb.AdminClient) error {
				e, err := admin.Explain(ctx, &pb.ExplainRequest{Tenant: a.tenant, Key: []byte(args[0])})
				if err != nil {
					return err
				}
				return a.print(
					jsonExplain(a.tenant, args[0], e),
					func(w io.Writer) { explanation(w, a.tenant, args[0], e) })
			})
		},
	}
}

func explanation(w io.Writer, tenant, key string, e *pb.ExplainResponse) {
	h := e.Heat
	if h.GetShare() == 0 {
		linef(w, "Key %q of tenant %s has too little traffic to measure.", key, tenant)
	} else {
		linef(w, "Key %q of tenant %s takes %s reads and %s writes a second, %s of all operations.",
			key, tenant, perSecond(h.ReadsPerS), perSecond(h.WritesPerS), percent(h.Share))
	}
	if h.GetDiagnosis() != "" || h.GetRemedy() != "" {
		linef(w, "Diagnosis: %s. Remedy: %s.", orDash(h.Diagnosis), orDash(h.Remedy))
	}
	if e.Span != nil {
		linef(w, "It is stored in lane %d of %d, as part of the bucketed span %s.", e.Lane, e.Span.Lanes, e.Span.Text)
	}
	if e.Salt != nil {
		linef(w, "It is a counter with %d stripes (%s).", e.Salt.Stripes, e.Salt.State)
	}
	for _, reason := range e.Reasons {
		row(w, "  - "+reason)
	}
	row(w)
	partitionTable(w, e.Partition)
	if len(e.Stripes) > 0 {
		row(w)
		row(w, "STRIPE", "PARTITION", "LEADER", "REPLICAS")
		for i, p := range e.Stripes {
			row(w, count(i), id(p.Id), id(p.Leader), replicaList(p))
		}
	}
	if len(e.Events) > 0 {
		row(w)
		eventLines(w, e.Events...)
	}
}

func keyCommand(a *app) *cobra.Command {
	return group("key", "Apply a remedy to one key by hand", saltCommand(a), unsaltCommand(a), cacheCommand(a))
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
		return a.withAdmin(cmd, changes, func(ctx context.Context, admin pb.AdminClient) error {
			cached, err := admin.CacheKey(ctx, &pb.CacheKeyRequest{
				Tenant: a.tenant, Key: []byte(args[0]), Staleness: durationpb.New(*staleness), Duration: durationpb.New(*duration),
			})
			if err != nil {
				return err
			}
			until := cached.Until.AsTime()
			return a.print(struct {
				keyJSON
				Until time.Time `json:"until"`
			}{jsonKey(args[0]), until}, func(w io.Writer) {
				linef(w, "Reads of %q may be up to %s stale until %s.", args[0], *staleness, clock(until))
			})
		})
	}
	return cmd
}
