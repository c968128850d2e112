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
	{name: "put", workload: "put", checks: append(peerChecks(6), oneCallerCheck())},
	{name: "get", workload: "get", checks: append(peerChecks(8), oneCallerCheck())},
	{name: "ycsb-a", workload: "ycsb-a", checks: peerChecks(6)},
	{name: "ycsb-b", workload: "ycsb-b", checks: peerChecks(6)},
	{name: "increments", workload: "hot-increment", checks: []check{
		uncapped("valkey", "throughput on one key ÷ Valkey, unpipelined", oneClient, valkeyPlain, 3),
		uncapped("valkey", "throughput on one key ÷ Valkey, pipelined", oneClient, valkeyPipelined, 1.5),
		cpuCheck("cpu", oneClient), cpuCheck("valkey", valkeyPlain), cpuCheck("valkey", valkeyPipelined),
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
		uncapped("clients", "throughput with 128 clients ÷ etcd", many, etcdMany, 3),
		uncapped("unary", "unary throughput ÷ etcd", plain, etcdOneClient, 2),
		comparison(uncapped("valkey", "throughput ÷ Valkey, unpipelined"+caveat, oneClient, valkeyPlain, 0)),
		comparison(uncapped("valkey", "throughput ÷ Valkey, pipelined"+caveat, oneClient, valkeyPipelined, 0)),
		cpuCheck("cpu", oneClient), cpuCheck("etcd", etcdOneClient), cpuCheck("valkey", valkeyPlain), cpuCheck("valkey", valkeyPipelined),
	}
}

// cpuCheck leaves out the load generator, which shares the machine and so limits throughput.
func cpuCheck(id string, s side) check {
	return reading(id, "µs of the store's own CPU for an operation; "+s.name, s, unbound, 0, func(t trial) float64 { return t.cpuMicros })
}

func oneCallerCheck() check {
	ours, theirs := side{name: "Heatsink, one caller", clients: 1, callers: 1}, side{name: "etcd, one caller", store: etcd, clients: 1, callers: 1}
	return cost("latency", "p50 of one caller ÷ etcd", ours, theirs, 1, func(t trial) float64 { return t.p50Ms })
}

func failoverCheck() check {
	ours, theirs := side{name: "Heatsink", failover: true}, side{name: "etcd", store: etcd, failover: true}
	return cost("etcd", "write gap after kill -9 of a leader ÷ etcd", ours, theirs, 1, secondsTaken)
}

func secondsTaken(t trial) float64 { return t.took.Seconds() }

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
