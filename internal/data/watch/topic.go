package watch

import (
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// A topic rests for restPerWatcher for each of its watchers after it has woken them, and for longestRest at
	// most. While its keys change faster than that, each state is out of date before long whatever the topic
	// does, so the rest doubles, up to maxStrain times. A node then sends about 1,250 responses a second for it.
	restPerWatcher = 200 * time.Microsecond
	maxStrain      = 2
	shortestRest   = time.Millisecond
	longestRest    = 400 * time.Millisecond
	// A rest ends no more than syncSlack after the next sync is due, so that there is one every second.
	syncSlack = 200 * time.Millisecond

	// For watchers that are behind, a topic keeps up to maxKeptEditions editions of keptBytes in all. While the
	// hub has used half of its budget, it keeps only fewKeptBytes.
	maxKeptEditions = 64
	keptBytes       = 4 << 20
	fewKeptBytes    = 32 << 10
)

// subject is what the watchers of one topic have in common.
type subject struct {
	Keys
	keysOnly bool
}

// topic gathers the events of one subject into editions, which all its watchers share. The hub's lock guards it.
type topic struct {
	subject
	hub      *Hub
	cursors  cursorWriter
	layout   layout
	watchers map[*watcher]struct{}
	resets   uint64

	// pending has the events for the next edition. repeats is set if it may have several of one key.
	pending      []event
	pendingBytes int
	repeats      bool
	lastPage     uint64

	// editions has the events of all editions after the one numbered horizon, the oldest first.
	editions  []*edition
	heldBytes int
	horizon   uint64
	// latest is the last edition, less its events. next is closed when there is another.
	latest edition
	next   chan struct{}

	restUntil instant
	timer     *time.Timer
	// strain rises with each edition whose events had to wait for the rest to end, and falls with any other.
	strain int
	// wanted is the moment that the last watcher to join is waiting for.
	wanted instant

	// sums has the version that was last published of each salted counter. Only sums that were read after
	// sumsAfter are noted there.
	sums      map[keyspace.Address]uint64
	sumsAfter instant
}

// edition is the events that take a topic's keys from the previous edition's revisions to these. It never changes.
type edition struct {
	number uint64
	events []event
	// bytes is what the events take in memory, which is more than they take in a response.
	bytes  int
	at     keyspace.Revisions
	cursor string
	// Every write that was acknowledged before moment is in this edition or an earlier one.
	moment    instant
	published instant
}

func (t *topic) rest() time.Duration {
	return min(time.Duration(len(t.watchers))*restPerWatcher<<t.strain, longestRest)
}

// beginRest follows an edition. waited is set if the last rest held its events back.
func (t *topic) beginRest(now instant, waited bool) {
	if waited {
		t.strain = min(t.strain+1, maxStrain)
	} else {
		t.strain = max(t.strain-1, 0)
	}
	rest := t.rest()
	if rest < shortestRest {
		return
	}
	t.restUntil = now + rest
	if limit := t.latest.moment + syncInterval + syncSlack; now < limit {
		t.restUntil = min(t.restUntil, limit)
	}
}

// makeRoom reports whether the hub's budget has room for some more bytes, if need be in place of the topic's editions.
func (t *topic) makeRoom(bytes int) bool {
	for t.hub.heldBytes+bytes > t.hub.budgetBytes {
		if len(t.editions) == 0 {
			return false
		}
		t.dropOldest()
	}
	return true
}

// add takes an event from the page with a number.
func (t *topic) add(e event, page uint64) {
	t.repeats = t.repeats || len(t.pending) > 0 && t.lastPage != page
	t.pending, t.pendingBytes, t.lastPage = append(t.pending, e), t.pendingBytes+e.bytes(), page
	t.hub.heldBytes += e.bytes()
}

// isNewSum reports whether a salted counter's sum has yet to be published. Unless its page is fresh, which is
// to say as of a new read index, a watcher may be ahead of that page and pass over the sum.
func (t *topic) isNewSum(e event, version uint64, fresh bool) bool {
	if t.sums[e.address] == version {
		return false
	}
	if delete(t.sums, e.address); fresh && e.summedAt > t.sumsAfter {
		if t.sums == nil {
			t.sums = map[keyspace.Address]uint64{}
		}
		t.sums[e.address] = version
	}
	return true
}

// offer publishes an edition now, or when the topic has rested.
func (t *topic) offer(now instant) {
	switch {
	case now >= t.restUntil || t.pendingBytes > keptBytes/4:
		t.publish(now)
	case t.timer == nil:
		var timer *time.Timer
		timer = time.AfterFunc(t.restUntil-now, func() {
			t.hub.mu.Lock()
			defer t.hub.mu.Unlock()
			if t.timer == timer {
				t.publish(t.hub.now())
			}
		})
		t.timer = timer
	}
}

func (t *topic) publish(now instant) {
	waited := t.timer != nil && len(t.pending) > 0
	t.stopTimer()
	e := &edition{number: t.latest.number + 1, at: t.hub.at.Within(t.layout.ranges...), moment: t.moment(), published: now}
	if e.events, e.bytes = t.pending, t.pendingBytes; t.repeats {
		e.events, e.bytes = latestOfEach(e.events)
	}
	if e.cursor = t.latest.cursor; e.cursor == "" || !slices.Equal(e.at, t.latest.at) {
		e.cursor = t.cursors.write(e.at)
	}
	t.hub.heldBytes += e.bytes - t.pendingBytes
	t.pending, t.pendingBytes, t.repeats = nil, 0, false
	t.editions, t.heldBytes = append(t.editions, e), t.heldBytes+e.bytes
	t.latest, t.latest.events = *e, nil
	t.trim()
	t.beginRest(now, waited)
	close(t.next)
	t.next = make(chan struct{})
}

func (t *topic) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}

// moment returns the time up to which all the topic's ranges have been synced, or 0.
func (t *topic) moment() instant {
	moment := instant(math.MaxInt64)
	for _, r := range t.layout.ranges {
		if len(t.hub.moments.Gaps(r)) > 0 {
			return 0
		}
		for _, piece := range t.hub.moments.Overlapping(r) {
			moment = min(moment, piece.Value)
		}
	}
	return moment
}

// trim drops the editions that every watcher has had, and those that there is no room for.
func (t *topic) trim() {
	needed := t.latest.number
	for w := range t.watchers {
		if had := w.had.Load(); had >= t.horizon {
			needed = min(needed, had)
		}
	}
	for len(t.editions) > 0 {
		room := keptBytes
		if t.hub.heldBytes > t.hub.budgetBytes/2 {
			room = fewKeptBytes
		}
		tooMuch := len(t.editions) > maxKeptEditions || len(t.editions) > 1 && t.heldBytes > room
		if t.editions[0].number > needed && !tooMuch {
			return
		}
		t.dropOldest()
	}
}

func (t *topic) dropOldest() {
	oldest := t.editions[0]
	t.editions = slices.Delete(t.editions, 0, 1)
	t.horizon, t.heldBytes, t.hub.heldBytes = oldest.number, t.heldBytes-oldest.bytes, t.hub.heldBytes-oldest.bytes
}

// clear drops all events.
func (t *topic) clear() {
	t.hub.heldBytes -= t.heldBytes + t.pendingBytes
	t.editions, t.heldBytes, t.pending, t.pendingBytes, t.repeats, t.sums = nil, 0, nil, 0, false, nil
}

// interrupt is for a topic that has missed events. Each watcher then catches up by itself, and joins again.
func (t *topic) interrupt(now instant) {
	t.clear()
	t.publish(now)
	t.editions, t.horizon = nil, t.latest.number
}

// learn follows the lanes of any spans that are new to the topic.
func (t *topic) learn(spans keyspace.Spans, now instant) {
	grown, news := t.withSpans(t.layout, spans)
	if !news {
		return
	}
	t.hub.index.add(t, slices.DeleteFunc(slices.Clone(grown.ranges), func(r keyspace.Range) bool { return slices.Contains(t.layout.ranges, r) })...)
	t.layout = grown
	t.hub.rearranged.Raise()
	t.interrupt(now)
}

// latestOfEach keeps the last event of each address, in place, and returns their size.
func latestOfEach(events []event) (kept []event, bytes int) {
	places := make(map[keyspace.Address]int)
	kept = events[:0]
	for _, e := range events {
		if place, seen := places[e.address]; seen {
			bytes, kept[place] = bytes-kept[place].bytes(), e
		} else {
			places[e.address], kept = len(kept), append(kept, e)
		}
		bytes += e.bytes()
	}
	clear(events[len(kept):])
	return kept, bytes
}
