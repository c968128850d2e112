package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// foldRepeats merges the calls that share a request_id into one write, which lasts from the first
// attempt until the first answer. The other checks then notice if it was applied twice.
func foldRepeats(calls []history.Call) ([]history.Call, Report) {
	type request struct {
		tenantKey
		id string
	}
	report := Report{Name: "request ids"}
	calls = slices.SortedStableFunc(slices.Values(calls), func(a, b history.Call) int { return cmp.Compare(a.End, b.End) })
	var folded []history.Call
	place := map[request]int{}
	for _, call := range calls {
		id := request{keyOf(call), call.Request.RequestID}
		i, repeat := place[id]
		if !repeat {
			if id.id != "" {
				place[id] = len(folded)
			}
			folded = append(folded, call)
			continue
		}
		first := folded[i]
		switch {
		case first.Reply.Answered():
			if call.Reply.Answered() && !sameAnswer(first.Reply, call.Reply) {
				report.fail("a repeated request_id got a different result", first, call)
			}
		case call.Reply.Answered() || call.Reply.Outcome == history.Unknown:
			folded[i] = call
		}
		folded[i].Start = min(first.Start, call.Start)
	}
	report.Covered = fmt.Sprintf("%d repeats", len(calls)-len(folded))
	return folded, report
}

func sameAnswer(a, b history.Reply) bool {
	return a.Outcome == b.Outcome && a.Reason == b.Reason && a.Found == b.Found && a.Version == b.Version && a.Number == b.Number &&
		failedAt(a) == failedAt(b) && slices.EqualFunc(a.Results, b.Results, func(a, b history.Reply) bool { return sameAnswer(a, b) && a.Value == b.Value })
}
