package main

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// side is one configuration under which a workload is run. Most figures compare two sides.
type side struct {
	name     string
	store    store
	nodes    int
	adaptive bool
	unary    bool
	// pace, if above 0, offers the incident at a fixed rate, so that latencies can be compared.
	// It is the rate's share of what even load reached just before.
	pace float64
	// alone leaves the offender out of that even load. That is for a bot, which keeps to no rate.
	alone bool
	// flooded load is batches of writes, at several times the capacity.
	flooded bool
	// equal starts from twelve equal partitions. With hashed, they are the lanes of a hashed tenant.
	equal, hashed bool
	// setting, if it is named, is given this value.
	setting, value string
	// resp has the nodes serve the Redis protocol. If depth is above 0, the callers speak it, with up to so
	// many commands at once on a connection. With limiter, an increment is a rate limiter's script.
	resp, limiter bool
	depth         int

	// The rest is for the peers, features and scale commands.
	clients, callers    int
	pipelined, failover bool
	// partitions and delayed are as in storeSpec. tenants is the number that a restore replaces.
	partitions, tenants int
	delayed             bool
	// fewKeys has a tenth of the keys, and withMemory notes the nodes' peak memory.
	fewKeys, withMemory bool
	// oneKey loads the fewest keys, since the workload uses only one. batched sends each transaction as a Batch.
	oneKey, batched bool
	// watched has the workload's watchers or, if it has none, one on all its keys.
	watched bool
	// even spreads the workload's operations over all its keys.
	even bool
}

var (
	adapted    = side{name: "adaptive on", nodes: cappedNodes, adaptive: true}
	unadapted  = side{name: "adaptive off", nodes: cappedNodes}
	threeNodes = side{name: "three nodes", nodes: 3, adaptive: true}
	unary      = side{name: "unary", nodes: cappedNodes, adaptive: true, unary: true}
	funnelled  = side{name: "funnelled only", nodes: cappedNodes, adaptive: true, setting: "remedy.salt", value: "off"}
	salted     = side{name: "salted", nodes: cappedNodes, adaptive: true, setting: "salt-floor", value: "1"}

	pacedRange   = side{name: "range, adaptive off", nodes: cappedNodes, pace: 0.7, equal: true}
	pacedHash    = side{name: "hash, adaptive off", nodes: cappedNodes, pace: 0.7, equal: true, hashed: true}
	pacedAdapted = side{name: "range, adaptive on", nodes: cappedNodes, pace: 0.7, equal: true, adaptive: true}

	besideTenant = side{name: "beside the tenant", nodes: cappedNodes, pace: 0.7, adaptive: true}
	besideBot    = side{name: "beside the bot", nodes: cappedNodes, pace: 0.5, adaptive: true, alone: true}
	flooded      = side{name: "overloaded", nodes: cappedNodes, adaptive: true, flooded: true, equal: true}
)

// onOtherBuild returns the side as the other build runs it. A peer's side stays as it is.
func (s side) onOtherBuild() side {
	if s.store == heatsink {
		s.store, s.name = otherBuild, s.name+", other build"
	}
	return s
}

// check is one row of the table: a figure, and the target that it is held against.
type check struct {
	id, title string
	sides     []side
	// figure takes one trial of each side. It is +Inf for what never happened.
	figure func(trials []trial) float64
	bound  bound
	target float64
	// throughput marks a figure that is a throughput, or a ratio of them. Unless uncapped is set too,
	// it counts only if the CPU caps were the limit.
	throughput, uncapped bool
	// ofEven marks a figure that is made from the even load before the onset.
	ofEven bool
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

// incident is a workload and the checks that must hold under it. Some incidents need no workload.
type incident struct {
	name, workload string
	// stay is how long the heat stays in one place, if it moves.
	stay time.Duration
	// sharesStores keeps the stores of the incident before, since loading them takes long.
	sharesStores bool
	checks       []check
}

// hasOnset reports whether even load comes first, and then something else.
func (in incident) hasOnset() bool {
	w, err := workload.New(in.workload, workload.MinKeys)
	return err == nil && len(w.HotKeys()) > 0 && in.checks[0].sides[0].nodes > 0
}

// The targets for the time from the onset until a remedy is in force.
const (
	keyRemedyWithin   = 300 * time.Millisecond
	otherRemedyWithin = 2 * time.Second
)

var incidents = []incident{
	{name: "viral-item", workload: "viral-item", checks: slices.Concat(hotspotChecks(0.9, keyRemedyWithin), valkeyChecks(atLeast), []check{overRESP})},
	{name: "hot-counter", workload: "hot-counter", checks: slices.Concat(hotspotChecks(0.9, keyRemedyWithin), []check{saltComparison()}, valkeyChecks(unbound))},
	// One key whose writes stay in step cannot gain from more nodes.
	{name: "flash-sale", workload: "flash-sale", checks: without("scale", hotspotChecks(0.9, keyRemedyWithin))},
	{name: "feed-fan-in", workload: "feed-fan-in", checks: hotspotChecks(0.9, otherRemedyWithin)},
	{name: "newest-range", workload: "newest-range", checks: append(hotspotChecks(0.9, otherRemedyWithin), layoutComparison()...)},
	{name: "bad-boundary", workload: "bad-boundary", checks: hotspotChecks(0.9, otherRemedyWithin)},
	{name: "big-tenant", workload: "big-tenant", checks: append(hotspotChecks(0.9, otherRemedyWithin), bystanderChecks(besideTenant)...)},
	{name: "bot", workload: "bot", checks: append(responseChecks(besideBot, otherRemedyWithin), bystanderChecks(besideBot)...)},
	{name: "moving-hotspot", workload: "moving-hotspot", stay: 20 * time.Second, checks: hotspotChecks(0.9, otherRemedyWithin)},
	{name: "moving-hotspot-5s", workload: "moving-hotspot", stay: 5 * time.Second, checks: hotspotChecks(0.8, otherRemedyWithin)},
	{name: "checkout", workload: "checkout", checks: []check{overEven("even", "throughput on one item ÷ on all items", adapted, 0.9)}},
	{name: "overload", workload: "put", checks: overloadChecks()},
	{name: "put", workload: "put", checks: evenLoadChecks()},
	{name: "get", workload: "get", checks: evenLoadChecks()},
	{name: "hot-counter-10", workload: "hot-counter-10", checks: []check{neverSlower}},
	{name: "hot-counter-50", workload: "hot-counter-50", checks: []check{neverSlower}},
}

var (
	neverSlower  = ratio("off", "throughput ÷ adaptive off", adapted, unadapted, 1)
	overRESP     = overEven("resp", "throughput over RESP ÷ even load", respCapped, 0.9)
	sixOverThree = ratio("scale", "throughput on six nodes ÷ three", adapted, threeNodes, 1.6)
)

// hotspotChecks takes the target for the throughput from the onset ÷ that of even load.
func hotspotChecks(ofEven float64, remedyWithin time.Duration) []check {
	worst := overEven("worst", "the worst second ÷ even load", adapted, 0.6)
	worst.figure = func(trials []trial) float64 { return slices.Min(trials[0].seconds) / trials[0].even.opsPerS }
	return append([]check{
		overEven("even", "throughput ÷ even load", adapted, ofEven),
		worst,
		neverSlower,
		sixOverThree,
		overEven("unary", "unary throughput ÷ even load", unary, ofEven),
	}, responseChecks(adapted, remedyWithin)...)
}

func responseChecks(s side, remedyWithin time.Duration) []check {
	return []check{
		reading("named", "seconds from onset until named", s, atMost, 1, func(t trial) float64 { return seconds(t.named) }),
		reading("remedy", "seconds from onset until a remedy is in force", s, atMost, remedyWithin.Seconds(), func(t trial) float64 { return seconds(t.remedied) }),
	}
}

func evenLoadChecks() []check {
	rate := reading("even", "thousands of operations a second", adapted, unbound, 0, func(t trial) float64 { return t.opsPerS / 1000 })
	rate.throughput = true
	return []check{rate, ratio("overhead", "even load with adaptive on ÷ off", adapted, unadapted, 0.97), sixOverThree}
}

func without(id string, checks []check) []check {
	return slices.DeleteFunc(checks, func(c check) bool { return c.id == id })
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

// evenRatio compares two sides by the even load before their onsets.
func evenRatio(id, title string, over, under side, target float64) check {
	c := ratio(id, title, over, under, target)
	c.ofEven = true
	c.figure = func(trials []trial) float64 { return trials[0].even.opsPerS / trials[1].even.opsPerS }
	return c
}

// overEven compares an incident with the even load that came before it, on the same cluster.
func overEven(id, title string, s side, target float64) check {
	c := reading(id, title, s, atLeast, target, func(t trial) float64 { return t.opsPerS / t.even.opsPerS })
	c.throughput, c.ofEven = true, true
	return c
}

func uncapped(id, title string, over, under side, target float64) check {
	c := ratio(id, title, over, under, target)
	c.uncapped = true
	return c
}

// cost compares what two sides spend, so the ratio must stay at or below the target.
func cost(id, title string, over, under side, target float64, of func(trial) float64) check {
	return check{
		id: id, title: title, sides: []side{over, under}, bound: atMost, target: target,
		figure: func(trials []trial) float64 { return of(trials[0]) / of(trials[1]) },
	}
}

func comparison(c check) check {
	c.bound = unbound
	return c
}

// reading is a figure of one side alone.
func reading(id, title string, s side, b bound, target float64, of func(trial) float64) check {
	return check{id: id, title: title, sides: []side{s}, bound: b, target: target, figure: func(trials []trial) float64 { return of(trials[0]) }}
}
