package check

import (
	"fmt"
	"maps"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkGroups requires each group's transactions and single calls to be strictly serializable. That is
// linearizability, with the whole group as one object.
func checkGroups(calls []history.Call, timeout time.Duration) Report {
	return search{name: "transactions", unit: "groups", unitOf: groupOf, model: groupModel}.run(calls, timeout)
}

// checkRedis requires the same of groups that also take Redis commands. A command that got an error is
// left out like any refused call, so the search fails if it was applied.
func checkRedis(calls []history.Call, timeout time.Duration) Report {
	report := search{name: "redis", unit: "groups", unitOf: groupOf, model: groupModel}.run(calls, timeout)
	report.Covered += fmt.Sprintf(", %d done over RESP", len(filter(calls, func(c history.Call) bool { return c.Request.RESP && done(c) })))
	return report
}

var groupModel = porcupine.Model{
	Init: func() any { return group{} },
	Step: func(state, input, _ any) (bool, any) {
		next, ok := state.(group).step(input.(history.Call))
		return ok, next
	},
	Equal:             func(a, b any) bool { return maps.Equal(a.(group), b.(group)) },
	DescribeOperation: describeOperation,
	DescribeState:     func(state any) string { return fmt.Sprintf("%+v", state) },
}

// group is the model of some keys.
type group map[string]register

// step applies a call, and reports whether its reply is the right one. It does not change g.
func (g group) step(call history.Call) (group, bool) {
	next, unknown := maps.Clone(g), call.Reply.Outcome == history.Unknown
	for i, part := range call.Parts() {
		key, ok := next[part.Request.Key], true
		if reason := key.refusal(part.Request); reason != "" {
			return g, unknown || reason == call.Reply.Reason && (call.Request.Kind != history.Txn || failedAt(call.Reply) == i)
		}
		switch {
		case !done(call):
			key = key.apply(part.Request)
		case call.Backup != 0: // it has no versions
			ok = part.Reply.Found == key.exists && part.Reply.Value == key.value
		default:
			key, ok = key.step(part)
		}
		if !ok {
			return g, false
		}
		next[part.Request.Key] = key
	}
	return next, call.Reply.Outcome != history.Refused
}
