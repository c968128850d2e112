// Package check judges the record of a chaos run against Heatsink's promises. It
// never talks to a cluster.
package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// Verdict is the result of one check, or of all.
type Verdict string

// The verdicts.
const (
	Pass Verdict = "pass"
	// Inconclusive means that nothing wrong was found, but too little was tried.
	Inconclusive Verdict = "inconclusive"
	Fail         Verdict = "fail"
)

// Finding is a broken promise, or a reason for doubt.
type Finding struct {
	Verdict Verdict
	Message string
	// Evidence has the calls that show the finding. The last one is the call that cannot be right.
	Evidence []history.Call
	// searched is set in place of Evidence if porcupine found no linearization of these calls.
	searched []history.Call
	model    porcupine.Model
}

// Report is the result of one check.
type Report struct {
	Name string
	// Covered says how much was looked at.
	Covered  string
	Findings []Finding
}

// Verdict returns the worst of the findings.
func (r Report) Verdict() Verdict { return Overall([]Report{r}) }

// Overall returns the worst verdict among the reports.
func Overall(reports []Report) Verdict {
	verdict := Pass
	for _, report := range reports {
		for _, finding := range report.Findings {
			if finding.Verdict == Fail {
				return Fail
			}
			verdict = Inconclusive
		}
	}
	return verdict
}

func (r *Report) fail(message string, evidence ...history.Call) {
	r.Findings = append(r.Findings, Finding{Verdict: Fail, Message: message, Evidence: evidence})
}

func (r *Report) doubt(format string, args ...any) {
	r.Findings = append(r.Findings, Finding{Verdict: Inconclusive, Message: fmt.Sprintf(format, args...)})
}

// All runs every check. The search for linearizations gives up after timeout.
func All(record *history.Record, timeout time.Duration) []Report {
	sent := applyPermits(record.Calls, record.Permits)
	calls, repeats := foldRepeats(sent)
	watches := checkWatches(record.Watchers, calls)
	calls = append(calls, lentParts(calls)...)
	of := func(workload history.Workload) []history.Call {
		return filter(calls, func(c history.Call) bool { return c.Request.Workload == workload })
	}
	twins := of(history.Twin)
	fresh, stale := checkHot(append(of(history.Hot), filter(twins, func(c history.Call) bool { return c.Request.Kind != history.Scan })...))
	scanned := slices.Concat(of(history.Set), of(history.Sequence), twins)
	apart, refusals := checkTenants(calls)
	return []Report{
		checkRegisters(of(history.Register), timeout),
		checkGroups(of(history.Group), timeout),
		checkTransfers(of(history.Transfer)),
		checkCheckouts(of(history.Checkout)),
		checkRedis(of(history.Redis), timeout),
		watches,
		fresh,
		stale,
		checkCounters(of(history.Counter)),
		checkScans(scanned),
		checkBackups(scanned),
		checkExpiry(of(history.Expiry)),
		apart,
		refusals,
		repeats,
		checkReplies(sent),
		checkReplicas(record.Recovery),
		checkCoverage(record.Recovery),
		checkExits(record.Exits),
		checkRecovery(record.Recovery),
		checkEffort(record),
	}
}

// lentParts returns the calls inside transactions that are on the keys of other workloads.
func lentParts(calls []history.Call) (lent []history.Call) {
	for _, call := range calls {
		if call.Request.Kind == history.Txn {
			lent = append(lent, filter(call.Parts(), func(part history.Call) bool { return part.Request.Workload != "" })...)
		}
	}
	return lent
}

var filter = slicex.Filter[history.Call]

type tenantKey struct{ tenant, key string }

func (k tenantKey) String() string { return k.tenant + "/" + k.key }

func keyOf(call history.Call) tenantKey { return tenantKey{call.Request.Tenant, call.Request.Key} }

// byKey returns the calls of each key, in the order of the keys.
func byKey(calls []history.Call) [][]history.Call { return sortInto(calls, keyOf) }

func groupOf(call history.Call) tenantKey { return tenantKey{call.Request.Tenant, call.Request.Group} }

// byGroup returns the calls of each bank, sale or group.
func byGroup(calls []history.Call) [][]history.Call { return sortInto(calls, groupOf) }

func sortInto(calls []history.Call, keyOf func(history.Call) tenantKey) [][]history.Call {
	groups := map[tenantKey][]history.Call{}
	for _, call := range calls {
		groups[keyOf(call)] = append(groups[keyOf(call)], call)
	}
	keys := slices.SortedFunc(maps.Keys(groups), func(a, b tenantKey) int {
		return cmp.Or(cmp.Compare(a.tenant, b.tenant), cmp.Compare(a.key, b.key))
	})
	return slicex.Map(keys, func(key tenantKey) []history.Call { return groups[key] })
}

func done(call history.Call) bool { return call.Reply.Outcome == history.Done }
