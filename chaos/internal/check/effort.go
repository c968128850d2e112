package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// wantedActions are what the cluster must be seen to do in a run of full length.
var wantedActions = []struct {
	action, doubt string
	// with is set if the action is wanted only of runs that have this workload.
	with history.Workload
}{
	{"isolate", "no tenant was isolated", ""},
	{history.SpreadReflex, "no node spread a key's reads by reflex", ""},
	{history.FunnelReflex, "no node funnelled a key's writes by reflex", ""},
	{history.TxnAcross, "no transaction was committed across partitions", history.Transfer},
	{history.TxnRecovered, "no attempt at a transaction was recovered, as after the fault kill-coordinator", history.Transfer},
}

// checkEffort makes a run inconclusive if it had too few faults or calls for a pass to mean
// anything.
func checkEffort(record *history.Record) Report {
	report := Report{Name: "enough was tried"}
	for _, trouble := range record.Troubles {
		report.doubt("%s", trouble)
	}
	fired := 0
	for _, fault := range record.Faults {
		if fault.Fired {
			fired++
		} else {
			report.doubt("%s, planned for %.1fs, never fired: %s", fault.Name, fault.Planned.Seconds(), fault.Detail)
		}
	}
	report.Covered = fmt.Sprintf("%d of %d faults fired", fired, len(record.Faults))
	if len(record.Workloads) == 0 {
		report.doubt("no workload ran")
	}
	for _, workload := range record.Workloads {
		if workload == history.Watch {
			checkWatching(&report, record)
		} else {
			checkTraffic(&report, record, workload)
		}
	}
	if slices.Contains(record.Workloads, history.Redis) {
		checkCommands(&report, record)
	}
	if record.Limited && refusedWrites(record.Calls, history.Throttled) == 0 {
		report.doubt("limits were set, but no write was throttled")
	}
	// A shorter run may have too few calm moments for these.
	if record.Duration >= history.FullLength {
		if !slices.ContainsFunc(record.Calls, func(c history.Call) bool { return c.Backup != 0 }) {
			report.doubt("no backup was finished")
		}
		for _, wanted := range wantedActions {
			if record.Actions[wanted.action] == 0 && (wanted.with == "" || slices.Contains(record.Workloads, wanted.with)) {
				report.doubt("%s", wanted.doubt)
			}
		}
	}
	if after := record.Recovery; after != nil && after.Unread > 0 {
		report.doubt("%d of the last readings got no answer", after.Unread)
	}
	return report
}

// checkTraffic requires that a workload finished one read and one write for every two seconds of
// the run, and at least ten of each, before the faults ended. Every workload normally does far
// more.
func checkTraffic(report *Report, record *history.Record, workload history.Workload) {
	var reads, writes int
	for _, call := range record.Calls {
		switch {
		case call.Request.Workload != workload || !done(call) || call.Backup != 0:
		case call.End > healed(record):
		case call.Request.IsWrite():
			writes++
		default:
			reads++
		}
	}
	if need := max(10, int(record.Duration.Seconds()/2)); reads < need || writes < need {
		report.doubt("too little traffic: workload %q got %d reads and %d writes done, and needs %d of each", workload, reads, writes, need)
	}
}

// checkWatching requires that the watchers of a run of full length had ten events, synced updates and
// resumed cursors before the faults ended.
func checkWatching(report *Report, record *history.Record) {
	const need = 10
	counts := countUpdates(record.Watchers, healed(record))
	if record.Duration >= history.FullLength && min(counts.events, counts.synced, counts.resumed) < need {
		report.doubt("the watchers need %d events, synced updates and resumed cursors, and had: %s", need, counts)
	}
}

// checkCommands requires a write over RESP for every four seconds, since the calls of gRPC alone could
// give that workload enough traffic.
func checkCommands(report *Report, record *history.Record) {
	writes := len(filter(record.Calls, func(c history.Call) bool {
		return c.Request.RESP && c.Request.IsWrite() && done(c) && c.End <= healed(record)
	}))
	if need := max(1, int(record.Duration.Seconds()/4)); writes < need {
		report.doubt("too little traffic: %d writes were done over the Redis protocol, and %d are needed", writes, need)
	}
}

// healed returns when the faults ended.
func healed(record *history.Record) time.Duration {
	if record.Recovery == nil {
		return forever
	}
	return record.Recovery.Healed
}
