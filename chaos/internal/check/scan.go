package check

import (
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// member has the calls on a key that is put once, and deleted at most once after that put was
// acknowledged.
type member struct {
	put, del *history.Call
}

// checkScans requires every finished scan to return its keys in order and each once. It must return
// all keys that existed throughout the scan, and none that did not exist at any time during it.
func checkScans(calls []history.Call) Report {
	members := map[tenantKey]member{}
	keys := map[string][]string{}
	for _, calls := range byKey(filter(calls, func(c history.Call) bool { return c.Request.IsWrite() })) {
		var m member
		for i, call := range calls {
			if call.Request.Kind == history.Put {
				m.put = &calls[i]
			} else if call.Reply.Outcome != history.Refused {
				m.del = &calls[i]
			}
		}
		if key := keyOf(calls[0]); m.put != nil {
			members[key] = m
			keys[key.tenant] = append(keys[key.tenant], key.key)
		}
	}
	scans := filter(calls, func(c history.Call) bool { return c.Request.Kind == history.Scan && done(c) })
	report := Report{Name: "scans", Covered: fmt.Sprintf("%d scans over %d keys", len(scans), len(members))}
	for _, scan := range scans {
		if checkScanned(&report, scan, members) {
			checkComplete(&report, scan, keys[scan.Request.Tenant], members)
		}
	}
	for _, call := range calls {
		if m, ok := members[keyOf(call)]; ok && call.Request.Kind == history.Delete && done(call) && !call.Reply.Found {
			report.fail("a delete did not find a key whose put was acknowledged", *m.put, call)
		}
	}
	return report
}

func checkScanned(report *Report, scan history.Call, members map[tenantKey]member) bool {
	request, keys := scan.Request, scan.Reply.Keys
	for i, key := range keys {
		m, written := members[tenantKey{request.Tenant, key}]
		switch {
		case i > 0 && (key == keys[i-1] || key < keys[i-1] != request.Reverse):
			report.fail(fmt.Sprintf("a scan returned %q after %q", key, keys[i-1]), scan)
		case !request.Covers(key):
			report.fail(fmt.Sprintf("a scan returned %q, which is outside its range", key), scan)
		case !written || m.put.Start > scan.End:
			report.fail(fmt.Sprintf("a scan returned %q, which nobody had written in that tenant", key), scan)
		case m.put.Reply.Outcome == history.Refused:
			report.fail("a scan returned the key of a refused write", *m.put, scan)
		case m.del != nil && done(*m.del) && m.del.End < scan.Start:
			report.fail("a scan returned a key that had been deleted", *m.del, scan)
		default:
			continue
		}
		return false
	}
	return true
}

func checkComplete(report *Report, scan history.Call, sorted []string, members map[tenantKey]member) {
	returned := slices.Sorted(slices.Values(scan.Reply.Keys))
	from, _ := slices.BinarySearch(sorted, scan.Request.Key)
	for _, key := range sorted[from:] {
		if !scan.Request.Covers(key) {
			return
		}
		m := members[tenantKey{scan.Request.Tenant, key}]
		throughout := done(*m.put) && m.put.End < scan.Start && (m.del == nil || m.del.Start > scan.End)
		if _, found := slices.BinarySearch(returned, key); throughout && !found {
			report.fail("a scan missed a key whose put was acknowledged", *m.put, scan)
			return
		}
	}
}
