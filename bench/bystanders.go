package main

import (
	"math"
	"time"
)

// More than this is a backlog, whose p99 only says how long the run was.
const mostUnsent = 0.02

func bigTenantChecks() []check {
	return append(without("off", hotspotChecks(0, 5*time.Second)), bystanderLatency(), bystandersRefused(crowded, adapted))
}

func botChecks() []check {
	return append(responseChecks(crowded, 3*time.Second), bystanderLatency(), bystandersRefused(crowded))
}

func bystanderLatency() check {
	return check{
		id: "bystanders", title: "the bystanders' p99 ÷ their p99 alone", sides: []side{crowded, alone}, bound: atMost, target: 2,
		figure: func(trials []trial) float64 {
			if trials[0].p99Ms == 0 { // none was answered
				return math.Inf(1)
			}
			return trials[0].p99Ms / trials[1].p99Ms
		},
		void: func(trials []trial) string {
			if trials[1].unsentShare > mostUnsent {
				return "even alone, the bystanders fell behind their rate"
			}
			return ""
		},
	}
}

// bystandersRefused counts from before the onset, and also what their clients retried.
func bystandersRefused(sides ...side) check {
	return check{
		id: "refused", title: "bystanders refused", sides: sides, bound: atMost, target: 0,
		figure: func(trials []trial) (sum float64) {
			for _, t := range trials {
				sum += float64(t.bystandersRefused)
			}
			return sum
		},
	}.ofWorstPair()
}
