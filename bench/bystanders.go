package main

import "math"

// Bystanders who leave more than this share of their calls unsent have a backlog. Their p99
// then only says how long the run was.
const mostUnsent = 0.02

func bystanderChecks(s side) []check {
	latency := reading("bystanders", "the bystanders' p99 ÷ their p99 alone", s, atMost, 2, func(t trial) float64 {
		if t.p99Ms == 0 { // none was answered
			return math.Inf(1)
		}
		return t.p99Ms / t.alone.p99Ms
	})
	latency.void = func(trials []trial) string {
		if trials[0].alone.unsentShare > mostUnsent {
			return "even alone, the bystanders fell behind their rate"
		}
		return ""
	}
	// This counts from before the onset, and includes the refusals that their clients retried.
	refused := reading("refused", "bystanders refused", s, atMost, 0, func(t trial) float64 { return float64(t.bystandersRefused) })
	if s == besideTenant { // the same must hold at full speed
		refused.sides = append(refused.sides, adapted)
		refused.figure = func(trials []trial) float64 {
			return float64(trials[0].bystandersRefused + trials[1].bystandersRefused)
		}
	}
	return []check{latency, refused.ofWorstPair()}
}
