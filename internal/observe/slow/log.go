// Package slow keeps a node's slowest calls, with where their time went. It keeps a few of each minute
// for an hour and of each hour for a day, so its size is fixed, and a bad minute cannot push out the rest.
package slow

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/security/redact"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// Threshold is the least that a slow call takes. A faster one costs nothing but being timed.
	Threshold = 25 * time.Millisecond
	// LongestWindow is how far back a log reaches.
	LongestWindow = 24 * time.Hour

	keptPerPeriod = 20
	maxKeyBytes   = 128
)

// Log is safe for concurrent use, and the zero value is empty. Its times are the node's uptime.
type Log struct {
	// bar lets most calls of a busy minute be passed over without the lock.
	bar atomic.Pointer[bar]

	mu sync.Mutex
	// These are rings. Each has one more place than its span needs, for the period that has just begun.
	minutes [60 + 1]period
	hours   [24 + 1]period
}

// bar is what a call must exceed to be kept, until the end of a minute that is full.
type bar struct{ until, took time.Duration }

// period has the slowest calls of one minute or hour, the slowest first.
type period struct {
	number  int64
	entries []*entry
}

type entry struct {
	at, took time.Duration
	call     *pb.SlowCall
	digest   string
}

// Wants reports whether a call would be kept, so that no other need be described.
func (l *Log) Wants(now, took time.Duration) bool {
	if took < Threshold {
		return false
	}
	b := l.bar.Load()
	return b == nil || now >= b.until || took > b.took
}

// Add takes over a call that has just ended. It copies the key, which is the whole one.
func (l *Log) Add(now time.Duration, call *pb.SlowCall) {
	e := &entry{at: now, took: call.Duration.AsDuration(), call: call, digest: redact.Digest(call.Key)}
	call.Key, call.KeyTruncated = slices.Clone(call.Key[:min(len(call.Key), maxKeyBytes)]), len(call.Key) > maxKeyBytes
	l.mu.Lock()
	defer l.mu.Unlock()
	keep(l.hours[:], time.Hour, e)
	if minute := keep(l.minutes[:], time.Minute, e); len(minute) == keptPerPeriod {
		l.bar.Store(&bar{until: now.Truncate(time.Minute) + time.Minute, took: minute[keptPerPeriod-1].took})
	}
}

// keep puts an entry in its period of a ring, and returns what that period then has.
func keep(ring []period, length time.Duration, e *entry) []*entry {
	number := int64(e.at / length)
	p := &ring[number%int64(len(ring))]
	if p.number != number {
		*p = period{number: number}
	}
	place, _ := slices.BinarySearchFunc(p.entries, e, slowestFirst)
	p.entries = slices.Insert(p.entries, place, e)
	p.entries = slices.Delete(p.entries, min(len(p.entries), keptPerPeriod), len(p.entries))
	return p.entries
}

func slowestFirst(a, b *entry) int {
	return cmp.Or(cmp.Compare(b.took, a.took), cmp.Compare(a.at, b.at))
}

// Slowest returns up to limit of the calls that ended within a window before now, the slowest first.
func (l *Log) Slowest(now, window time.Duration, limit int, redactKeys bool) (calls []*pb.SlowCall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := l.since(now - window)
	slices.SortFunc(entries, slowestFirst)
	for _, e := range entries[:min(len(entries), limit)] {
		call := proto.CloneOf(e.call)
		if redactKeys && len(call.Key) > 0 {
			call.Key, call.KeyTruncated = []byte(e.digest), false
		}
		calls = append(calls, call)
	}
	return calls
}

// Forget drops the keys of a tenant and of its numbered tenants. Their calls stay, since they
// still tell when the node was slow.
func (l *Log) Forget(tenant keyspace.Tenant) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.since(0) {
		its := keyspace.Tenant(e.call.Tenant)
		if owner, _ := its.Owner(); its == tenant || owner == tenant {
			e.call.Key, e.call.KeyTruncated, e.digest = nil, false, ""
		}
	}
}

// OldestKey returns the time of the oldest call that still has its key, if there is one.
func (l *Log) OldestKey() (oldest time.Time, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.since(0) {
		if at := e.call.Time.AsTime(); len(e.call.Key) > 0 && (!found || at.Before(oldest)) {
			oldest, found = at, true
		}
	}
	return oldest, found
}

// since returns each entry from a time on, once. The caller holds mu.
func (l *Log) since(start time.Duration) (entries []*entry) {
	seen := map[*entry]bool{}
	for _, p := range slices.Concat(l.minutes[:], l.hours[:]) {
		for _, e := range p.entries {
			if e.at >= start && !seen[e] {
				entries, seen[e] = append(entries, e), true
			}
		}
	}
	return entries
}
