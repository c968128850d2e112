package check

import (
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

type updates = []history.Update

func holds(value string, v history.Version) history.State {
	return history.State{Key: "k", Found: true, Value: value, Version: v}
}

var gone = history.State{Key: "k"}

// told makes an update that is read at some millisecond, of a call that began at 0.
func told(read int, events ...history.State) history.Update {
	return history.Update{Read: time.Duration(read) * time.Millisecond, Events: events}
}

func synced(u history.Update) history.Update { u.Synced = true; return u }
func reset(u history.Update) history.Update  { u.Reset = true; return u }

func resumedAt(called int, u history.Update) history.Update {
	u.Called, u.Resumed = time.Duration(called)*time.Millisecond, true
	return u
}

func wantWatch(t *testing.T, watcher history.Watcher, story calls, fails string) {
	t.Helper()
	watcher.Prefix = "k"
	verdict := Fail
	if fails == "" {
		verdict = Pass
	}
	wantFinding(t, []Report{checkWatches([]history.Watcher{watcher}, story)}, verdict, fails)
}

func TestWatchUpdates(t *testing.T) {
	const uncommitted, back, lacking = "no committed write", "went back", "synced without"
	a, b := holds("a", 1), holds("b", 2)
	putA, putB, deleted := at(1, 2, put("a"), version(1)), at(3, 4, put("b"), version(2)), at(5, 6, del, reply{Found: true})
	putOther, other := at(7, 8, on("k2", put("c")), version(3)), history.State{Key: "k2", Found: true, Value: "c", Version: 3}
	adds := calls{at(1, 2, add(5), ok), at(3, 4, add(7), ok)}
	for _, story := range []struct {
		name, fails string
		calls       calls
		updates     updates
	}{
		{"states are skipped and repeated", "", calls{putA, putB, deleted}, updates{told(4, b), told(5, b), told(9, gone), resumedAt(10, synced(told(11, gone)))}},
		{"an unknown write shows late", "", calls{at(1, 2, put("a"), unknown)}, updates{resumedAt(5, synced(told(6))), told(9, a)}},
		{"a reset starts over", "", calls{putA, putB}, updates{told(5, b), reset(told(6, a))}},
		{"a late reader is owed only what came before the send", "", calls{putA, putB}, updates{synced(told(50, a)), synced(told(51))}},
		{"a sum rises under one version", "", adds, updates{told(3, holds("5", 1)), resumedAt(5, synced(told(6, holds("12", 1))))}},
		{"an unknown increment follows a put", "", calls{at(1, 2, put("1000"), version(1)), at(3, 4, increment(""), unknown)}, updates{told(5, holds("1001", 2))}},

		{"an invented value", uncommitted, calls{putA}, updates{told(5, holds("z", 1))}},
		{"an invented version", uncommitted, calls{putA}, updates{told(5, holds("a", 2))}},
		{"a value from the future", uncommitted, calls{putA, putB}, updates{told(2, b)}},
		{"a refused write", uncommitted, calls{at(1, 2, put("a"), refused(history.Throttled))}, updates{told(5, a)}},
		{"an aborted write", uncommitted, calls{at(1, 2, txn(on("k", put("a")), unchanged("x", 9)), failed(1, history.VersionMismatch))}, updates{told(5, a)}},
		{"half of a transaction", uncommitted, calls{at(1, 2, txn(on("k", put("a")), on("k", put("b"))), results(version(1), version(2)))}, updates{told(5, a)}},
		{"a key that is not watched", uncommitted, calls{at(1, 2, on("x", put("a")), version(1))}, updates{told(5, history.State{Key: "x", Found: true, Value: "a", Version: 1})}},
		{"a stripe counts twice", uncommitted, adds, updates{told(5, holds("19", 1))}},
		{"an invented delete", "nobody can have made", calls{putA}, updates{told(3, a), told(4, gone)}},

		{"an older value", back, calls{putA, putB}, updates{told(5, b), resumedAt(6, told(7, a))}},
		{"a deleted value returns", back, calls{putA, deleted}, updates{told(3, a), told(7, gone), told(8, a)}},
		{"an older delete", "nobody can have made", calls{putA, deleted, at(7, 8, put("b"), version(2))}, updates{told(9, b), told(10, gone)}},
		{"a sum falls", back, adds, updates{told(5, holds("12", 1)), told(6, holds("5", 1))}},

		{"the first synced lacks a key", lacking, calls{putA}, updates{resumedAt(3, synced(told(4)))}},
		{"a later synced lacks a put", lacking, calls{putA, putB, putOther}, updates{synced(told(9, a, other)), synced(told(10))}},
		{"it lacks a put without a version", lacking, calls{putA, at(3, 4, put("b"), ok)}, updates{told(2, a), resumedAt(5, synced(told(6)))}},
		{"it lacks a delete", lacking, calls{putA, deleted}, updates{told(3, a), resumedAt(7, synced(told(8)))}},
		{"it lacks an add", lacking, adds, updates{told(3, holds("5", 1)), resumedAt(5, synced(told(6)))}},
		{"a reset loses a key", lacking, calls{putA}, updates{resumedAt(3, synced(told(4, a))), reset(synced(told(5)))}},
	} {
		t.Run(story.name, func(t *testing.T) { wantWatch(t, history.Watcher{Updates: story.updates}, story.calls, story.fails) })
	}
}

func TestWatchEndsEqualToAScan(t *testing.T) {
	a, expiring := holds("a", 1), holds("a", 1)
	expiring.Expires = true
	for name, story := range map[string]struct {
		events, scanned []history.State
		fails           string
	}{
		"equal":               {[]history.State{a}, []history.State{a}, ""},
		"deleted in both":     {[]history.State{a, gone}, nil, ""},
		"a key is missing":    {nil, []history.State{a}, "a scan found"},
		"a key is left":       {[]history.State{a}, nil, "a scan found"},
		"an expiry is missed": {[]history.State{a}, []history.State{expiring}, "a scan found"},
	} {
		t.Run(name, func(t *testing.T) {
			watcher := history.Watcher{Updates: updates{synced(told(5, story.events...))}, Compared: true, Scanned: story.scanned}
			wantWatch(t, watcher, calls{at(1, 2, put("a"), unknown), at(3, 4, del, unknown)}, story.fails)
		})
	}
	wantWatch(t, history.Watcher{Error: "cursor is damaged"}, nil, "refused as invalid")
}

func TestAMinuteNeedsWatchesThatSyncAndResume(t *testing.T) {
	record := soundRecord()
	record.Duration, record.Workloads = time.Minute, []history.Workload{history.Watch}
	for missing, update := range map[string]history.Update{
		" 0 synced":  resumedAt(0, told(1)),
		" 0 resumed": reset(resumedAt(0, synced(told(1)))),
		": 0 events": resumedAt(0, synced(told(1))),
	} {
		record.Watchers = []history.Watcher{{Updates: slices.Repeat(updates{update}, 20)}}
		wantFinding(t, All(record, time.Minute), Inconclusive, missing)
	}
}
