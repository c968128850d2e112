package check

import (
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkBackups requires each backup to show one point in time, across partitions and tenants. If a
// backup holds a put, it must hold every put that was acknowledged before that one began. The other
// checks judge a backup's contents too, as ordinary reads. All that holds for what a restore gave as well.
func checkBackups(calls []history.Call) Report {
	scans, deleted := map[history.BackupID][]history.Call{}, map[tenantKey]bool{}
	for _, call := range calls {
		if call.Backup != 0 {
			scans[call.Backup] = append(scans[call.Backup], call)
		} else if call.Request.Kind == history.Delete {
			deleted[keyOf(call)] = true
		}
	}
	puts := filter(calls, func(c history.Call) bool { return c.Request.Kind == history.Put && !deleted[keyOf(c)] })
	report, restored := Report{Name: "backups"}, 0
	for _, number := range slices.Sorted(maps.Keys(scans)) {
		if checkOneMoment(&report, scans[number], puts); scans[number][0].Restored() {
			restored++
		}
	}
	report.Covered = fmt.Sprintf("%d taken, %d restored", len(scans)-restored, restored)
	return report
}

func checkOneMoment(report *Report, scans, puts []history.Call) {
	held := map[tenantKey]bool{}
	for _, scan := range scans {
		for _, key := range scan.Reply.Keys {
			held[tenantKey{scan.Request.Tenant, key}] = true
		}
	}
	var latest history.Call
	for _, put := range puts {
		if held[keyOf(put)] && put.Start > latest.Start {
			latest = put
		}
	}
	for _, put := range puts {
		if !done(put) || put.End >= latest.Start || held[keyOf(put)] {
			continue
		}
		covers := func(scan history.Call) bool {
			return scan.Request.Tenant == put.Request.Tenant && scan.Request.Covers(put.Request.Key)
		}
		if i := slices.IndexFunc(scans, covers); i >= 0 {
			report.fail("a backup holds a put, but not one that was acknowledged before it began", put, latest, scans[i])
			return
		}
	}
}
