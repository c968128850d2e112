package main

import (
	"math"
	"slices"
	"time"
)

// side is one way to run an incident's workload.
type side struct {
	name     string
	store    store
	nodes    int
	adaptive bool
	even     bool
	unary    bool
	// paced load comes at one fixed rate, so that latencies can be compared.
	paced bool
	// alone leaves out all but the bystanders.
	alone bool
	// flooded load is batches of writes, at several times the capacity.
	flooded bool
	// hashed gives the tenant the hash layout, with a partition for each lane.
	hashed bool
	// setting, if it is named, is given this value.
	setting, value string
	// withPrelude also measures the load that comes before the incident.
	withPrelude bool

	// The rest is for the peers and scale commands.
	clients, callers    int
	pipelined, failover bool
	// fewKeys has a tenth of the keys, and weighed notes the nodes' peak memory.
	fewKeys, weighed bool
}

var (
	adapted    = side{name: "adaptive on", nodes: 6, adaptive: true}
	unadapted  = side{name: "adaptive off", nodes: 6}
	even       = side{name: "even", nodes: 6, adaptive: true, even: true}
	evenOff    = side{name: "even, adaptive off", nodes: 6, even: true}
	threeNodes = side{name: "three nodes", nodes: 3, adaptive: true}
	unary      = side{name: "unary", nodes: 6, adaptive: true, unary: true}
	unaryEven  = side{name: "unary, even", nodes: 6, adaptive: true, even: true, unary: true}
	funnelled  = side{name: "funnelled only", nodes: 6, adaptive: true, setting: "remedy.salt", value: "off"}
	salted     = side{name: "salted", nodes: 6, adaptive: true, setting: "salt-floor", value: "1"}

	pacedRange   = side{name: "range, adaptive off", nodes: 6, paced: true}
	pacedHash    = side{name: "hash, adaptive off", nodes: 6, paced: true, hashed: true}
	pacedAdapted = side{name: "range, adaptive on", nodes: 6, paced: true, adaptive: true}

	crowded = side{name: "beside the offender", nodes: 6, paced: true, adaptive: true}
	alone   = side{name: "bystanders alone", nodes: 6, paced: true, adaptive: true, alone: true}
	flooded = side{name: "overloaded", nodes: 6, adaptive: true, flooded: true}
)

// preludes gives the side that an incident's lead-in amounts to. If both are wanted, one
// cluster serves for both: before the onset, and after it.
var preludes = map[side]side{adapted: even, unary: unaryEven, crowded: alone}

// check is one row of the table: a figure, and the target that it is held against.
type check struct {
	id, title string
	sides     []side
	// figure takes one trial of each side. It is +Inf for what never happened.
	figure func(trials []trial) float64
	bound  bound
	target float64
	// throughput marks a ratio of throughputs. Unless it is uncapped, it means nothing if
	// the caps were not the limit.
	throughput, uncapped bool
	// worst marks a figure that must hold in every pair, and not only in the median one.
	// The worst is the highest, so the bound must be atMost.
	worst bool
	// void, if set, says why some trials do not show what the title says.
	void func(trials []trial) string
}

func (c check) ofWorstPair() check {
	c.worst = true
	return c
}

// incident is a workload of internal/testkit/workload, if it needs one, and what must hold under it.
type incident struct {
	name, workload string
	checks         []check
}

var incidents = []incident{
	{"viral-item", "viral-item", append(hotspotChecks(2.5, 3*time.Second), valkeyChecks()...)},
	{"hot-counter", "hot-counter", slices.Concat(hotspotChecks(1.5, 3*time.Second), []check{saltComparison()}, valkeyChecks())},
	// One key whose writes stay in step cannot gain from more nodes.
	{"flash-sale", "flash-sale", without("scale", hotspotChecks(1.5, 3*time.Second))},
	{"feed-fan-in", "feed-fan-in", hotspotChecks(1.5, 5*time.Second)},
	{"newest-range", "newest-range", append(hotspotChecks(1.5, 5*time.Second), layoutComparison()...)},
	{"bad-boundary", "bad-boundary", hotspotChecks(1.5, 5*time.Second)},
	{"big-tenant", "big-tenant", bigTenantChecks()},
	{"bot", "bot", botChecks()},
	{"moving-hotspot", "moving-hotspot", hotspotChecks(1.5, 3*time.Second)},
	{"overload", "put", overloadChecks()},
	{"put", "put", overheadChecks()},
	{"get", "get", overheadChecks()},
	{"hot-counter-10", "hot-counter-10", neverSlowerChecks()},
	{"hot-counter-50", "hot-counter-50", neverSlowerChecks()},
}

func hotspotChecks(overOff float64, remedyWithin time.Duration) []check {
	return append([]check{
		ratio("even", "throughput ÷ even load", adapted, even, 0.9),
		ratio("off", "throughput ÷ adaptive off", adapted, unadapted, overOff),
		ratio("scale", "throughput on six nodes ÷ three", adapted, threeNodes, 1.6),
		ratio("unary", "unary throughput ÷ even load", unary, unaryEven, 0.9),
	}, responseChecks(adapted, remedyWithin)...)
}

func responseChecks(s side, remedyWithin time.Duration) []check {
	return []check{
		delay("named", "seconds from onset until named", s, time.Second, func(t trial) time.Duration { return t.named }),
		delay("remedy", "seconds from onset until the first remedy", s, remedyWithin, func(t trial) time.Duration { return t.remedied }),
	}
}

func without(id string, checks []check) []check {
	return slices.DeleteFunc(checks, func(c check) bool { return c.id == id })
}

func overheadChecks() []check {
	return []check{ratio("overhead", "even load with adaptive on ÷ off", even, evenOff, 0.97)}
}

func neverSlowerChecks() []check {
	return []check{ratio("off", "throughput ÷ adaptive off", adapted, unadapted, 1)}
}

// saltComparison lowers salt-floor, so that it also shows what salting would do at a load
// where the planner does without.
func saltComparison() check {
	c := comparison(ratio("salt", "throughput salted ÷ only funnelled", salted, funnelled, 0))
	c.void = func(trials []trial) string {
		if !trials[0].salted {
			return "the counter was not salted"
		}
		return ""
	}
	return c
}

func layoutComparison() (checks []check) {
	for _, s := range []side{pacedRange, pacedHash, pacedAdapted} {
		checks = append(checks,
			reading("layouts", "p99 in ms at a fixed rate; "+s.name, s, unbound, 0, func(t trial) float64 { return t.p99Ms }),
			reading("layouts", "Apdex at a fixed rate; "+s.name, s, unbound, 0, func(t trial) float64 { return t.apdex }))
	}
	return checks
}

func ratio(id, title string, over, under side, target float64) check {
	return check{
		id: id, title: title, sides: []side{over, under}, bound: atLeast, target: target, throughput: true,
		figure: func(trials []trial) float64 { return trials[0].opsPerS / trials[1].opsPerS },
	}
}

func uncapped(id, title string, over, under side, target float64) check {
	c := ratio(id, title, over, under, target)
	c.uncapped = true
	return c
}

func comparison(c check) check {
	c.bound = unbound
	return c
}

// reading is a figure of one side alone.
func reading(id, title string, s side, b bound, target float64, of func(trial) float64) check {
	return check{id: id, title: title, sides: []side{s}, bound: b, target: target, figure: func(trials []trial) float64 { return of(trials[0]) }}
}

func delay(id, title string, s side, target time.Duration, of func(trial) time.Duration) check {
	return reading(id, title, s, atMost, target.Seconds(), func(t trial) float64 {
		if of(t) == never {
			return math.Inf(1)
		}
		return of(t).Seconds()
	})
}
