package traffic

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// surgeTime is how long a counter is flooded. It is not a multiple of a round of faults or of a
	// hot phase, so surges meet every part of those.
	surgeTime = 8500 * time.Millisecond
	// A sequence is flooded until it is bucketed, and then for afterBucketing more.
	afterBucketing  = 3 * time.Second
	longestSequence = 30 * time.Second
	surgeTick       = 50 * time.Millisecond
	writesPerTick   = 4
	// A sequence is hot only above a share of all traffic. One that a fault waits for must be well above it.
	urgentWritesPerTick = 12
	// A sequence's keys are this many places out of order, at most.
	sequenceJitter = 6
	// A scan of a sequence covers about this many keys.
	sequenceWindow = 100
	surgeCounter   = "count"
)

// surges flood the cluster with writes that no split can divide: by turns a rising
// sequence, Adds to one counter, a falling sequence and another counter. Each is new,
// so that the controller keeps bucketing, funnelling and salting.
type surges struct {
	*Traffic
	bucketed func(prefix string) bool

	mu   sync.Mutex
	all  []*surge
	ends time.Duration // the last one
	// Until urgentUntil, the sequence gets its full rate of writes, because a fault is waiting for
	// it to be bucketed.
	urgentUntil time.Duration
}

// surge is a sequence if its number is even, and otherwise a counter.
type surge struct {
	number  int
	written int // guarded by surges.mu
}

func (s surge) isSequence() bool { return s.number%2 == 0 }

func (s surge) prefix() string { return fmt.Sprintf("surge/%03d/", s.number) }

func (s surge) counter() history.Request {
	return history.Request{Workload: history.Counter, Kind: history.Get, Tenant: laneTenant, Key: s.prefix() + surgeCounter}
}

// isSurgeCounter reports whether a key is one of the counters that lie between the sequences.
func isSurgeCounter(key string) bool { return strings.HasSuffix(key, "/"+surgeCounter) }

// key returns the start of the keys at a place in the sequence.
func (s surge) key(place int) string {
	if s.number%4 == 2 {
		place = -place
	}
	return fmt.Sprintf("%s%07d", s.prefix(), 5_000_000+place)
}

// scan reads between two places, in either direction.
func (s surge) scan(from, to int, reverse bool) history.Request {
	a, b := s.key(from), s.key(to)
	return history.Request{Workload: history.Sequence, Kind: history.Scan, Tenant: laneTenant, Key: min(a, b), EndKey: max(a, b), Reverse: reverse}
}

// begin is called with mu held.
func (s *surges) begin() {
	s.all = append(s.all, &surge{number: len(s.all)})
	if s.ends = s.now() + surgeTime; s.all[len(s.all)-1].isSequence() {
		s.ends = s.now() + longestSequence
	}
}

// BeginSequence floods a sequence that is not yet bucketed. It keeps the present one if it can, because
// the controller may wait for a sequence's lanes for longer than a fault waits for the controller.
func (t *Traffic) BeginSequence() {
	s := t.surges
	s.mu.Lock()
	defer s.mu.Unlock()
	s.urgentUntil = s.now() + surgeTime
	if n := len(s.all); n > 0 && s.all[n-1].isSequence() && s.now() < s.ends && !s.bucketed(s.all[n-1].prefix()) {
		return
	}
	for s.begin(); !s.all[len(s.all)-1].isSequence(); {
		s.begin()
	}
}

// writesDue returns how many writes to send in this tick. It is none while a hot range's reads are
// to be spread, because the cluster does that only if writes are few and followers are not busy.
func (s *surges) writesDue() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.now() < s.urgentUntil:
		return urgentWritesPerTick * s.slowdown
	case s.WantsRangeWhole():
		s.ends += surgeTick * time.Duration(s.slowdown)
		return 0
	}
	return writesPerTick
}

// latest returns the present surge and the latest sequence. It first adds some writes to the
// present surge's count.
func (s *surges) latest(writes int) (present, sequence surge) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.all) == 0 || s.now() > s.ends {
		s.begin()
	}
	last := len(s.all) - 1
	s.all[last].written += writes
	return *s.all[last], *s.all[last-last%2]
}

func (s *surges) endSoon(present surge) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if present.number == len(s.all)-1 {
		s.ends, s.urgentUntil = min(s.ends, s.now()+afterBucketing), 0
	}
}

func (s *surges) run(ctx context.Context) {
	tick := 0
	s.pace(ctx, surgeTick, 384, func(start func(func())) {
		writes := s.writesDue()
		present, sequence := s.latest(writes)
		for i := range writes {
			if present.isSequence() {
				start(func() { s.insert(ctx, present, present.written-i) })
			} else {
				start(func() { s.addTo(ctx, present.counter()) })
			}
		}
		switch tick++; {
		case tick%6 == 2 && present.isSequence() && s.bucketed(present.prefix()):
			s.endSoon(present)
		case tick%3 == 0:
			start(func() { s.do(ctx, s.anySender(), s.window(sequence)) })
		case tick%6 == 1 && !present.isSequence():
			start(func() { s.do(ctx, s.anySender(), s.maybeByScan(present.counter())) })
		}
	})
}

func (s *surges) insert(ctx context.Context, sequence surge, place int) {
	key := fmt.Sprintf("%s-%07d", sequence.key(place+s.random.IntN(sequenceJitter)), place)
	request := history.Request{Workload: history.Sequence, Kind: history.Put, Tenant: laneTenant, Key: key}
	if s.chance(0.7) {
		s.do(ctx, s.anySender(), request)
	} else if s.write(ctx, request).Outcome == history.Done && s.chance(0.1) && syncx.Sleep(ctx, time.Second) {
		request.Kind = history.Delete
		s.write(ctx, request)
	}
}

// window mostly reads the newest keys and beyond, which is where a span begins.
func (s *surges) window(sequence surge) history.Request {
	if s.chance(0.6) {
		return sequence.scan(sequence.written-sequenceWindow, sequence.written+10*sequenceWindow, s.chance(0.5))
	}
	from := s.random.IntN(sequence.written+1) - sequenceWindow/2
	return sequence.scan(from, from+sequenceWindow, s.chance(0.5))
}

func (s *surges) lastReadings() []history.Request {
	var readings []history.Request
	for _, each := range s.all {
		if !each.isSequence() {
			readings = append(readings, each.counter())
			continue
		}
		for _, reverse := range []bool{false, true} {
			readings = append(readings, each.scan(-sequenceWindow, each.written+sequenceWindow, reverse))
		}
	}
	return readings
}
