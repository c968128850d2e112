package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// checkWatches plays each watcher's updates into a copy, and compares that with the writes of all workloads.
// It reports only a watcher's first fault, since the copy is wrong from then on.
func checkWatches(watchers []history.Watcher, calls []history.Call) Report {
	report := Report{Name: "watches", Covered: countUpdates(watchers, forever).String()}
	all := writesByKey(calls)
	for _, watcher := range watchers {
		c := newCopy(&report, watcher.Watched, all)
		if slices.ContainsFunc(watcher.Updates, func(u history.Update) bool { return !c.apply(u) }) {
			continue
		}
		if watcher.Error != "" {
			report.fail(fmt.Sprintf("the watch of %s was refused as invalid: %q", watcher.Watched, watcher.Error))
		} else if watcher.Compared {
			c.compare(watcher.Scanned)
		}
	}
	return report
}

// watchedCopy is what one watcher holds. Its methods report false once they have found a fault.
type watchedCopy struct {
	report  *Report
	watched history.Watched
	writes  map[string]writes
	// acked has the acknowledged writes in the order of their ends. The first verified of them have been
	// found in the copy. They stay there, since no key goes back.
	acked    []write
	verified int

	// held has each key's last event, and newest its last one that was not a delete.
	held, newest map[string]shown
	// When a node sent an update is not known, and the watcher may have read it much later. But it was sent after
	// its call began, and after the writes began that it and earlier updates show. sentAfter is the latest of
	// those moments, and syncedAfter is what that was at the previous synced update.
	sentAfter, syncedAfter time.Duration
}

// shown is an event, with when it was read and the first moment at which the key can have had that state.
type shown struct {
	history.State
	read, earliest time.Duration
}

func newCopy(report *Report, watched history.Watched, all map[tenantKey]writes) *watchedCopy {
	c := &watchedCopy{report: report, watched: watched, writes: map[string]writes{}, held: map[string]shown{}, newest: map[string]shown{}}
	scan := watched.Scan()
	for key, ws := range all {
		if key.tenant == watched.Tenant && scan.Covers(key.key) {
			c.writes[key.key] = ws
			c.acked = append(c.acked, slicex.Filter(ws, func(w write) bool { return done(w.Call) })...)
		}
	}
	slices.SortFunc(c.acked, func(a, b write) int {
		return cmp.Or(cmp.Compare(a.End, b.End), cmp.Compare(a.Request.Key, b.Request.Key))
	})
	return c
}

func (c *watchedCopy) apply(update history.Update) bool {
	if update.Reset {
		clear(c.held)
		clear(c.newest)
		c.verified = 0
	}
	c.sentAfter = max(c.sentAfter, update.Called)
	for _, state := range update.Events {
		if !c.show(shown{State: state, read: update.Read}) {
			return false
		}
	}
	if !update.Synced {
		return true
	}
	bound := max(c.syncedAfter, update.Called)
	c.syncedAfter = c.sentAfter
	return c.hasWritesBefore(bound, update.Read)
}

func (c *watchedCopy) show(event shown) bool {
	ws, held := c.writes[event.Key].begunBy(event.read), c.held[event.Key]
	if !event.Found { // every key was absent at first
		if held.Found && !ws.explain(event.State, held.earliest) {
			return c.fail("showed a delete that nobody can have made by then", c.asRead(held), c.asRead(event))
		}
		c.held[event.Key] = event
		return true
	}
	var committed bool
	if event.earliest, committed = ws.earliest(event.State); !committed {
		return c.fail("showed a state that no committed write explains", c.asRead(event))
	}
	if newest := c.newest[event.Key]; newest.Found && goesBack(c.writes[event.Key], newest.State, held.State, event.State) {
		return c.fail("went back", c.asRead(held), c.asRead(event))
	}
	c.held[event.Key], c.newest[event.Key], c.sentAfter = event, event, max(c.sentAfter, event.earliest)
	return true
}

// goesBack reports whether a key's next value is older than the state that is held, which is the newest value or
// a delete after that. The version of a salted counter says nothing about its sum.
func goesBack(ws writes, newest, held, next history.State) bool {
	if ws.onlyRises() {
		return sumOf(next) < sumOf(newest)
	}
	return next.Version < newest.Version || next.Version == newest.Version && (!held.Found || next.Value != newest.Value)
}

func (c *watchedCopy) hasWritesBefore(bound, read time.Duration) bool {
	looked := map[string]bool{}
	for ; c.verified < len(c.acked) && c.acked[c.verified].ackedBefore(bound); c.verified++ {
		key := c.acked[c.verified].Request.Key
		if looked[key] {
			continue
		}
		looked[key] = true
		held := c.held[key]
		if lacked, ok := c.writes[key].begunBy(read).missing(held.State, bound); ok {
			held.Key, held.read = key, read
			return c.fail(fmt.Sprintf("was synced without a write that was acknowledged before %.4fs", bound.Seconds()), lacked.Call, c.asRead(held))
		}
	}
	return true
}

func (c *watchedCopy) compare(scanned []history.State) {
	stored := map[string]history.State{}
	for _, state := range scanned {
		stored[state.Key] = state
	}
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(stored)), slices.Sorted(maps.Keys(c.held))) {
		if held, want := c.held[key].State, stored[key]; (held.Found || want.Found) && held != want {
			c.fail(fmt.Sprintf("ended with %q as %s, but a scan found it %s", key, held, want))
			return
		}
	}
}

func (c *watchedCopy) fail(what string, evidence ...history.Call) bool {
	c.report.fail(fmt.Sprintf("the watch of %s %s", c.watched, what), evidence...)
	return false
}

// asRead returns an event as the get that would have shown it, for a finding's evidence.
func (c *watchedCopy) asRead(event shown) history.Call {
	return history.Call{
		Via: "watch", Start: event.read, End: event.read,
		Request: history.Request{Kind: history.Get, Tenant: c.watched.Tenant, Key: event.Key},
		Reply:   history.Reply{Outcome: history.Done, Found: event.Found, Value: event.Value, Version: event.Version},
	}
}

const forever = time.Duration(1<<63 - 1)

// updateCounts says how much watchers were told. A cursor counts as resumed if no reset came first.
type updateCounts struct{ events, synced, resumed, resets int }

func countUpdates(watchers []history.Watcher, until time.Duration) (counts updateCounts) {
	for _, watcher := range watchers {
		updates := slicex.Filter(watcher.Updates, func(u history.Update) bool { return u.Read <= until })
		counts.events += slicex.Sum(updates, func(u history.Update) int { return len(u.Events) })
		counts.synced += slicex.Count(updates, func(u history.Update) bool { return u.Synced })
		counts.resumed += slicex.Count(updates, func(u history.Update) bool { return u.Resumed && !u.Reset })
		counts.resets += slicex.Count(updates, func(u history.Update) bool { return u.Reset })
	}
	return counts
}

func (c updateCounts) String() string {
	return fmt.Sprintf("%d events, %d synced, %d resumed, %d resets", c.events, c.synced, c.resumed, c.resets)
}
