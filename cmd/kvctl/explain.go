package main

import (
	"io"

	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type explainJSON struct {
	Tenant string `json:"tenant"`
	keyJSON
	heatJSON
	Partition partitionJSON `json:"partition"`
	// Span is set if the key is bucketed, and Salt if it is salted.
	Lane             uint32          `json:"lane"`
	Span             *spanJSON       `json:"span,omitempty"`
	Salt             *saltJSON       `json:"salt,omitempty"`
	StripePartitions []partitionJSON `json:"stripe_partitions,omitempty"`
	Intent           *intentJSON     `json:"intent,omitempty"`
	IntentUnknown    bool            `json:"intent_unknown,omitempty"`
	Wait             *waitJSON       `json:"wait,omitempty"`
	Watchers         *watchersJSON   `json:"watchers,omitempty"`
	Reasons          []string        `json:"reasons"`
	Events           []eventJSON     `json:"events"`
}

func jsonExplain(tenant, key string, e *pb.ExplainResponse) explainJSON {
	return explainJSON{
		Tenant: tenant, keyJSON: jsonKey(key), heatJSON: jsonHeat(e.Heat), Partition: jsonPartition(e.Partition),
		Lane: e.Lane, Span: jsonSpan(e.Span), Salt: jsonSalt(e.Salt), StripePartitions: each(e.Stripes, jsonPartition),
		Intent: jsonIntent(e.Intent), IntentUnknown: e.IntentUnknown, Wait: jsonWait(e.Wait),
		Reasons: listJSON(e.Reasons), Events: each(e.Events, jsonEvent), Watchers: jsonWatchers(e.Watchers),
	}
}

func explainCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "explain KEY", Short: "Show where a key lives, its load, and what was done about it", Args: arguments(1, 1),
		Example: "  kvctl explain --tenant shop product/7",
		RunE: func(cmd *cobra.Command, args []string) error {
			request := &pb.ExplainRequest{Tenant: a.conn.tenant, Key: []byte(args[0])}
			return call(a.conn, cmd, reads, pb.AdminClient.Explain, request, func(e *pb.ExplainResponse) error {
				return a.out.print(jsonExplain(a.conn.tenant, args[0], e), func(w io.Writer) { explanation(w, a.conn.tenant, args[0], e) })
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
	explainTransactions(w, e)
	if watchers := e.Watchers; watchers != nil {
		linef(w, "It has %s, last synced at most %.1f s ago, with %s.", plural(watchers.Count, "watcher"), watchers.Lag.AsDuration().Seconds(), plural(watchers.Resets, "reset"))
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
