package check

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkReplies looks for replies that are wrong whatever else happened.
func checkReplies(calls []history.Call) Report {
	report := Report{Name: "replies"}
	outcomes := map[history.Outcome]int{}
	for _, call := range calls {
		outcomes[call.Reply.Outcome]++
		switch {
		case call.Reply.Reason == history.Invalid:
			report.fail(fmt.Sprintf("a valid call was refused as invalid: %q", call.Reply.Error), call)
		case call.Reply.Outcome == history.Refused && call.Reply.Answered() && call.Request.Workload != history.Register:
			report.fail("a call that could not fail a condition failed one", call)
		case call.Reply.Age > call.Request.MaxStaleness:
			report.fail("a read came from a cache that was older than it allowed", call)
		}
	}
	report.Covered = fmt.Sprintf("%d done, %d refused, %d unknown", outcomes[history.Done], outcomes[history.Refused], outcomes[history.Unknown])
	return report
}
