package check

import (
	"fmt"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// search is a check that has porcupine look for an order of each unit's calls.
type search struct {
	name, unit string
	unitOf     func(history.Call) tenantKey
	model      porcupine.Model
}

// run leaves out writes that were refused as unavailable or throttled, so the search fails if such a
// write had any effect.
func (s search) run(calls []history.Call, timeout time.Duration) Report {
	calls = filter(calls, func(c history.Call) bool {
		return c.Reply.Answered() || c.Request.IsWrite() && c.Reply.Outcome == history.Unknown
	})
	units := sortInto(calls, s.unitOf)
	report := Report{Name: s.name, Covered: fmt.Sprintf("%d calls on %d %s", len(calls), len(units), s.unit)}
	deadline := time.Now().Add(timeout)
	undecided := 0
	for _, calls := range units {
		result := porcupine.Unknown
		if left := time.Until(deadline); left > 0 {
			// One hard unit must not use up the time of all the others.
			result = porcupine.CheckOperationsTimeout(s.model, operations(calls), min(left, timeout/4+1))
		}
		switch result {
		case porcupine.Illegal:
			message := fmt.Sprintf("no order of the %d calls on %q explains their replies", len(calls), s.unitOf(calls[0]))
			report.Findings = append(report.Findings, Finding{Verdict: Fail, Message: message, searched: calls, model: s.model})
		case porcupine.Unknown:
			undecided++
		case porcupine.Ok:
		}
	}
	if undecided > 0 {
		report.doubt("the search ran out of time on %d %s", undecided, s.unit)
	}
	return report
}
