package check

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkHot judges hot keys, whose histories are too long and too concurrent for porcupine's search.
// They need no search, because each put writes a unique value and versions give the order of the
// puts. A history is linearizable if every read returns a put that had begun, and no call shows a
// lower version than a call that ended before it began. A cached read counts as having begun
// earlier, by the age that it reports.
func checkHot(calls []history.Call) (fresh, stale Report) {
	fresh, stale = Report{Name: "hot reads"}, Report{Name: "staleness"}
	var strict, lenient, cached int
	for _, calls := range byKey(calls) {
		checkOrigins(&fresh, calls)
		revealed := revealedPuts(calls)
		calls = filter(calls, done)
		seen := newHighWater(calls, versionOf)
		for _, put := range revealed {
			checkFresh(&fresh, put, seen)
		}
		own := ownWrites(calls)
		for _, call := range calls {
			if call.Request.MaxStaleness == 0 {
				strict++
				checkFresh(&fresh, call, seen)
				continue
			}
			lenient++
			if call.Reply.Age > 0 {
				cached++
			}
			checkStale(&stale, call, seen, own[call.Client])
		}
	}
	fresh.Covered = fmt.Sprintf("%d calls", strict)
	stale.Covered = fmt.Sprintf("%d reads, %d from a cache", lenient, cached)
	return fresh, stale
}

func versionOf(call history.Call) history.Version { return call.Reply.Version }

// revealedPuts returns the puts of unknown outcome that a read has shown to be
// applied, each with the version that it got.
func revealedPuts(calls []history.Call) []history.Call {
	versions := map[string]history.Version{}
	for _, call := range calls {
		if done(call) && call.Reply.Found {
			versions[call.Reply.Value] = versionOf(call)
		}
	}
	puts := filter(calls, func(c history.Call) bool {
		return c.Request.Kind == history.Put && c.Reply.Outcome == history.Unknown && versions[c.Request.Value] != 0
	})
	for i := range puts {
		puts[i].Reply.Version = versions[puts[i].Request.Value]
	}
	return puts
}

// ownWrites returns the acknowledged puts of each Go client.
func ownWrites(calls []history.Call) map[history.ClientID]highWater {
	puts := map[history.ClientID][]history.Call{}
	for _, call := range calls {
		if call.Client != 0 && call.Request.Kind == history.Put {
			puts[call.Client] = append(puts[call.Client], call)
		}
	}
	own := map[history.ClientID]highWater{}
	for client, calls := range puts {
		own[client] = newHighWater(calls, versionOf)
	}
	return own
}

func checkFresh(report *Report, call history.Call, seen highWater) {
	earlier, ok := seen.before(call.Start)
	switch {
	case !ok:
	case call.Request.Kind == history.Put && versionOf(call) <= versionOf(earlier):
		report.fail("a put got a version that is not above an earlier one", earlier, call)
	case versionOf(call) < versionOf(earlier):
		report.fail("a read returned a value that had already been replaced", earlier, call)
	}
}

func checkStale(report *Report, read history.Call, seen, own highWater) {
	lag := min(read.Reply.Age, read.Request.MaxStaleness)
	if earlier, ok := seen.before(read.Start - lag); ok && versionOf(read) < versionOf(earlier) {
		report.fail(fmt.Sprintf("a read that may lag by %s returned a value replaced %s before it began", lag, read.Start-earlier.End), earlier, read)
	} else if put, ok := own.before(read.Start); ok && versionOf(read) < versionOf(put) {
		report.fail("a client read a value older than its own acknowledged write", put, read)
	}
}

// checkOrigins ties every value to the one put that wrote it, and to one version.
func checkOrigins(report *Report, calls []history.Call) {
	puts := map[string]history.Call{}
	for _, call := range calls {
		if call.Request.Kind == history.Put {
			puts[call.Request.Value] = call
		}
	}
	byValue, byVersion := map[string]history.Call{}, map[history.Version]history.Call{}
	for _, call := range filter(calls, done) {
		if call.Request.Kind == history.Get && !call.Reply.Found {
			continue
		}
		value := valueOf(call)
		put, written := puts[value]
		sameValue, valueSeen := byValue[value]
		sameVersion, versionSeen := byVersion[versionOf(call)]
		switch {
		case !written:
			report.fail("a read returned a value that nobody wrote", call)
		case put.Reply.Outcome == history.Refused:
			report.fail("a read returned the value of a refused write", put, call)
		case put.Start > call.End:
			report.fail("a read returned a value before it was written", put, call)
		case valueSeen && versionOf(sameValue) != versionOf(call):
			report.fail("one put was applied under two versions", sameValue, call)
		case versionSeen && valueOf(sameVersion) != value:
			report.fail("two values have the same version", sameVersion, call)
		default:
			byValue[value], byVersion[versionOf(call)] = call, call
		}
	}
}

func valueOf(call history.Call) string {
	if call.Request.Kind == history.Put {
		return call.Request.Value
	}
	return call.Reply.Value
}
