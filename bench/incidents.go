package main

import (
	"math"
	"time"
)

// side is one way to run an incident's workload.
type side struct {
	name     string
	nodes    int
	adaptive bool
	even     bool
	unary    bool
}

var (
	adapted    = side{name: "adaptive on", nodes: 6, adaptive: true}
	unadapted  = side{name: "adaptive off", nodes: 6}
	even       = side{name: "even", nodes: 6, adaptive: true, even: true}
	evenOff    = side{name: "even, adaptive off", nodes: 6, even: true}
	threeNodes = side{name: "three nodes", nodes: 3, adaptive: true}
	unary      = side{name: "unary", nodes: 6, adaptive: true, unary: true}
	unaryEven  = side{name: "unary, even", nodes: 6, adaptive: true, even: true, unary: true}
)

// check is one row of the table: a figure, and the target that it is held against.
type check struct {
	id, title string
	sides     []side
	// figure takes one trial of each side. It is +Inf for what never happened.
	figure func(trials []trial) float64
	bound  bound
	target float64
	// throughput marks a figure that means nothing unless the nodes were the limit.
	throughput bool
}

// incident is a workload of internal/workload, and what must hold under it.
type incident struct {
	name   string
	checks []check
}

var incidents = []incident{
	{"viral-item", hotspotChecks(2.5, 3*time.Second)},
	{"bad-boundary", hotspotChecks(1.5, 5*time.Second)},
	{"put", overheadChecks()},
	{"get", overheadChecks()},
}

func hotspotChecks(overOff float64, remedyWithin time.Duration) []check {
	return []check{
		ratio("even", "throughput ÷ even load", adapted, even, 0.9),
		ratio("off", "throughput ÷ adaptive off", adapted, unadapted, overOff),
		ratio("scale", "throughput on six nodes ÷ three", adapted, threeNodes, 1.6),
		delay("named", "seconds from onset until named", time.Second, func(t trial) time.Duration { return t.named }),
		delay("remedy", "seconds from onset until the first remedy", remedyWithin, func(t trial) time.Duration { return t.remedied }),
		ratio("unary", "unary throughput ÷ even load", unary, unaryEven, 0.9),
	}
}

func overheadChecks() []check {
	return []check{ratio("overhead", "even load with adaptive on ÷ off", even, evenOff, 0.97)}
}

func ratio(id, title string, over, under side, target float64) check {
	return check{
		id: id, title: title, sides: []side{over, under}, bound: atLeast, target: target, throughput: true,
		figure: func(trials []trial) float64 { return trials[0].opsPerS / trials[1].opsPerS },
	}
}

func delay(id, title string, target time.Duration, of func(trial) time.Duration) check {
	return check{
		id: id, title: title, sides: []side{adapted}, bound: atMost, target: target.Seconds(),
		figure: func(trials []trial) float64 {
			if of(trials[0]) == never {
				return math.Inf(1)
			}
			return of(trials[0]).Seconds()
		},
	}
}
