package controller

import (
	"bytes"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// interruption is a salt that a call ended because it needed the exact value.
type interruption struct {
	home       keyspace.Address
	generation uint64
}

// announceInterruptions emits one event for each interruption.
func (ss *Salts) announceInterruptions() {
	var events []metastore.Event
	seen := map[interruption]time.Time{}
	ss.view.mu.Lock()
	for id, at := range ss.interruptions {
		if time.Since(at) < time.Minute { // it drops out of reports while its partition splits
			seen[id] = at
		}
	}
	for _, owner := range ss.view.directory.routes {
		for _, s := range ss.view.directory.entry(owner.ID).report.GetSalts() {
			id := interruption{keyspace.Address(s.GetAddress()), s.GetGeneration()}
			if !s.GetInterrupted() {
				continue
			}
			if _, announced := seen[id]; !announced {
				event := aboutKey(placement.Unsalt, id.home,
					"A call needed the counter's exact value, as Increment, Put, Delete and Expire do, so its %s stripes are folded back into it. It is not salted again for a while.", s.GetStripes())
				event.Partition, events = uint64(owner.ID), append(events, event)
			}
			seen[id] = time.Now()
		}
	}
	ss.interruptions = seen
	ss.view.mu.Unlock()
	ss.events.emit(slices.DeleteFunc(events, ss.wasAnnounced)...)
}

// wasAnnounced reports whether an earlier controller has announced an interruption. If it has, the
// last event about the key's salt says that the salt has ended.
func (ss *Salts) wasAnnounced(unsalt metastore.Event) bool {
	const recentEvents = 1000
	if time.Since(ss.term.began) > 2*warmUpTime {
		return false
	}
	events, _ := ss.records.Events(ss.term.ctx, 0, recentEvents) // without them, it is announced twice
	for _, e := range slices.Backward(events) {
		if action := placement.Action(e.GetAction()); e.Tenant == unsalt.Tenant && bytes.Equal(e.Key, unsalt.Key) && (action == placement.Salt || action == placement.Unsalt) {
			return action == placement.Unsalt
		}
	}
	return false
}
