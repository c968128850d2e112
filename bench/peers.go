package main

import (
	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

const (
	peerNodes   = 3
	peerCallers = 512
	manyClients = 128
)

// store is what a side measures.
type store string

const (
	heatsink   store = ""
	otherBuild store = "other" // of Heatsink, which --against names
	etcd       store = "etcd"
	valkey     store = "valkey"
)

var peerIncidents = []incident{
	{name: "put", workload: "put", checks: append(peerChecks(3), oneCallerCheck())},
	{name: "get", workload: "get", checks: append(peerChecks(5), oneCallerCheck())},
	{name: "ycsb-a", workload: "ycsb-a", checks: peerChecks(3)},
	{name: "ycsb-b", workload: "ycsb-b", checks: peerChecks(5)},
	{name: "increments", workload: "hot-increment", checks: []check{
		uncapped("valkey", "throughput on one key ÷ Valkey, unpipelined", oneClient, valkeyPlain, 3),
		comparison(uncapped("valkey", "throughput on one key ÷ Valkey, pipelined", oneClient, valkeyPipelined, 0)),
	}},
	{name: "failover", workload: "put", checks: []check{failoverCheck()}},
}

var (
	oneClient       = side{name: "Heatsink", clients: 1, callers: peerCallers}
	etcdOneClient   = side{name: "etcd", store: etcd, clients: 1, callers: peerCallers}
	valkeyPlain     = side{name: "Valkey", store: valkey, clients: 1, callers: peerCallers}
	valkeyPipelined = side{name: "Valkey, pipelined", store: valkey, clients: 1, callers: peerCallers, pipelined: true}
)

func peerChecks(overEtcd float64) []check {
	const caveat = " (its reads are not linearizable)"
	many := side{name: "Heatsink, 128 clients", clients: manyClients, callers: peerCallers}
	etcdMany := side{name: "etcd, 128 clients", store: etcd, clients: manyClients, callers: peerCallers}
	plain := side{name: "Heatsink, unary", clients: 1, callers: peerCallers, unary: true}
	return []check{
		uncapped("etcd", "throughput ÷ etcd", oneClient, etcdOneClient, overEtcd),
		uncapped("clients", "throughput with 128 clients ÷ etcd", many, etcdMany, 1.5),
		uncapped("unary", "unary throughput ÷ etcd", plain, etcdOneClient, 1),
		comparison(uncapped("valkey", "throughput ÷ Valkey, unpipelined"+caveat, oneClient, valkeyPlain, 0)),
		comparison(uncapped("valkey", "throughput ÷ Valkey, pipelined"+caveat, oneClient, valkeyPipelined, 0)),
	}
}

func oneCallerCheck() check {
	sides := []side{{name: "Heatsink, one caller", clients: 1, callers: 1}, {name: "etcd, one caller", store: etcd, clients: 1, callers: 1}}
	return check{
		id: "latency", title: "p50 of one caller ÷ etcd", sides: sides, bound: atMost, target: 1,
		figure: func(trials []trial) float64 { return trials[0].p50Ms / trials[1].p50Ms },
	}
}

func failoverCheck() check {
	sides := []side{{name: "Heatsink", failover: true}, {name: "etcd", store: etcd, failover: true}}
	return check{
		id: "etcd", title: "write gap after kill -9 of a leader ÷ etcd", sides: sides, bound: atMost, target: 1,
		figure: func(trials []trial) float64 { return trials[0].took.Seconds() / trials[1].took.Seconds() },
	}
}

func peersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peers [WORKLOAD...]",
		Short: "Measure three uncapped nodes beside etcd and Valkey",
		Long: `Measure three nodes each of Heatsink, etcd and Valkey, in turns, with one load
generator. etcd is built from the version that bench/etcd pins, and gives the same
guarantees. Valkey is valkey-server on PATH, with appendfsync always and WAITAOF
for one replica; its reads are not linearizable. It needs Linux.`,
		Example: "  go -C bench run . peers\n  go -C bench run . peers put get --rows etcd --pairs 1",
	}
	a, t := newUncappedRig(cmd), &table{incidents: peerIncidents}
	t.compareBuilds(cmd, &a.site)
	cmd.Flags().IntVar(&a.keys, "keys", workload.DefaultKeys, "keys to load")
	cmd.Flags().StringVar(&a.etcd, "etcd", "", "the etcd to measure (default: built from bench/etcd)")
	return t.command(cmd, a)
}
