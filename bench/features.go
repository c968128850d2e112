package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

var featureIncidents = []incident{
	{name: "checkout", workload: "checkout", checks: []check{
		uncapped("etcd", "throughput ÷ etcd with compare-and-swap", onOneKey(oneClient), onOneKey(etcdOneClient), 100),
		uncapped("valkey", "throughput ÷ Valkey with a script, unpipelined", onOneKey(oneClient), onOneKey(valkeyPlain), 0.5),
	}},
	{name: "transfer", workload: "transfer", checks: []check{uncapped("etcd", "throughput ÷ etcd", oneClient, etcdOneClient, 1.5)}},
	{name: "one-partition", workload: "transfer", checks: []check{uncapped("batch", "throughput of Txn ÷ Batch", localTxns, localBatches, 0.8)}},
	{name: "viral-watch", workload: "viral-watch", checks: []check{
		cost("delay", "p99 delay ÷ etcd", watchers, etcdWatchers, 0.5, func(t trial) float64 { return t.p99Ms }),
		cost("cpu", "the store's CPU for a write ÷ etcd", watchers, etcdWatchers, 0.2, func(t trial) float64 { return t.cpuMicros }),
	}},
	{name: "watched-put", workload: "put", checks: []check{uncapped("watcher", "throughput with a watcher on all keys ÷ with none", oneWatcher, oneClient, 0.8)}},
}

var (
	localTxns    = side{name: "Txn", clients: 1, callers: peerCallers, partitions: 1, unary: true}
	localBatches = side{name: "Batch", clients: 1, callers: peerCallers, partitions: 1, batched: true}

	watchers     = side{name: "Heatsink", clients: 1, callers: peerCallers, oneKey: true, watched: true}
	etcdWatchers = side{name: "etcd", store: etcd, clients: 1, callers: peerCallers, oneKey: true, watched: true}
	oneWatcher   = side{name: "one watcher", clients: 1, callers: peerCallers, watched: true}
)

func onOneKey(s side) side {
	s.oneKey = true
	return s
}

// noteDelivery makes the trial's latencies those of its events, if these were timed. A peer whose watchers
// never caught up still counts, since its figures are then only better than they should be.
func (t *trial) noteDelivery(d workload.Delivery, of store) {
	t.detail = fmt.Sprintf(", %d events", d.Events)
	if d.Watchers > 1 {
		t.p50Ms, t.p99Ms = d.P50Ms, d.P99Ms
	}
	if behind := fmt.Sprintf("%d watchers never caught up", d.Behind); d.Behind > 0 && of == etcd {
		t.detail += ", " + behind
	} else if d.Behind > 0 {
		t.failure = behind
	}
}

func featuresCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "features [PART...]",
		Short: "Measure transactions, watches and the Redis protocol on three uncapped nodes",
		Long: `Measure transactions, watches and the Redis protocol on three uncapped nodes, with
etcd and Valkey set up as for peers. The rows on capped nodes belong to skew.`,
		Example: "  go -C bench run . features\n  go -C bench run . features checkout --rows valkey --pairs 1",
	}
	a := newUncappedRig(cmd)
	cmd.Flags().IntVar(&a.keys, "keys", workload.DefaultKeys, "keys to load")
	cmd.Flags().StringVar(&a.etcd, "etcd", "", "the etcd to measure (default: built from bench/etcd)")
	return (&table{incidents: slices.Concat(featureIncidents, respIncidents)}).command(cmd, a)
}
