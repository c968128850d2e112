package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/heatsink-kv/heatsink/client"
)

// The hook feeds whichever library of metrics a program uses. Here that is Prometheus.
func ExampleWithCallHook() {
	latency := prometheus.NewHistogramVec(
		prometheus.HistogramOpts{Name: "heatsink_client_call_duration_seconds", Help: "How long calls to Heatsink took."},
		[]string{"kind", "outcome"})
	prometheus.NewRegistry().MustRegister(latency)

	ctx := context.Background()
	c, err := client.Dial(ctx, endpoints, client.WithCallHook(func(_ context.Context, call client.Call) {
		latency.WithLabelValues(call.Kind, call.Outcome).Observe(call.Duration.Seconds())
		fmt.Println(call.Tenant, call.Kind, call.Outcome)
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = c.Close() }()

	pets := c.Tenant("pets")
	_, _ = pets.Put(ctx, "cat", []byte("Tom"))
	_, _ = pets.Get(ctx, "dog")
	_, _ = pets.Increment(ctx, "cat", 1)
	_, _ = pets.Txn().Get("cat").Get("dog").Commit(ctx)
	_, _ = pets.ScanPage(ctx, "")
	// Output:
	// pets put ok
	// pets get not_found
	// pets increment not_a_number
	// pets read_txn ok
	// pets scan ok
}
