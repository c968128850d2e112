package main

import (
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
}

var (
	localTxns    = side{name: "Txn", clients: 1, callers: peerCallers, partitions: 1, unary: true}
	localBatches = side{name: "Batch", clients: 1, callers: peerCallers, partitions: 1, batched: true}
)

func onOneKey(s side) side {
	s.oneKey = true
	return s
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
	return (&table{incidents: featureIncidents}).command(cmd, a)
}
