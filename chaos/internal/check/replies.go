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
		case call.Reply.Outcome == history.Refused && call.Reply.Answered() && !mayFail(call):
			report.fail("a call that could not fail a condition failed one", call)
		case call.Reply.Age > call.Request.MaxStaleness:
			report.fail("a read came from a cache that was older than it allowed", call)
		}
	}
	report.Covered = fmt.Sprintf("%d done, %d refused, %d unknown", outcomes[history.Done], outcomes[history.Refused], outcomes[history.Unknown])
	return report
}

// mayFail reports whether a call has a condition of the kind that it failed. The searches and the
// check of expiry judge that for their own workloads.
func mayFail(call history.Call) bool {
	if workload := call.Request.Workload; workload == history.Register || workload == history.Group || workload == history.Redis || missedItsKey(call) {
		return true
	}
	calls, at := call.Request.Calls, failedAt(call.Reply)
	return call.Reply.Reason == history.OutOfRange && at >= 0 && at < len(calls) && (calls[at].Min != nil || calls[at].Max != nil)
}

// failedAt returns the place of the call that made a transaction fail, or -1.
func failedAt(reply history.Reply) int {
	if reply.Index == nil {
		return -1
	}
	return *reply.Index
}
