package watch

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// All taps sync at the same multiples of syncInterval, so a topic of many partitions is synced as often as any.
	syncInterval = 750 * time.Millisecond
	// The stripes of watched counters are read every sumInterval.
	sumInterval = 100 * time.Millisecond
	// After a page with changes, a tap pauses for at least shortestPause, so that the next has more of them.
	shortestPause = 2 * time.Millisecond
	// A follower hears of a commit only with its leader's next message. So a tap reads from the leader, unless
	// its last page had busyEntries entries. It then gives this node's own replica busyWait to have more.
	busyEntries = 16
	busyWait    = 10 * time.Millisecond
)

// tap follows one partition for all topics of a node. It asks for changes again and again, and a replica
// holds each request until it has some. A slow node thus gets fewer and larger pages, and nothing queues for it.
type tap struct {
	hub    *Hub
	within keyspace.Range
	ctx    context.Context
	cancel context.CancelFunc
	// woken ends a pause.
	woken syncx.Signal

	// The hub's lock guards these. urged is set if a watcher is waiting for a sync, and interrupt then ends
	// the request that is waiting for changes, if there is one.
	urged     bool
	interrupt context.CancelFunc

	// The rest belongs to the tap's goroutine. A round goes over the range once, in as many pages as that takes.
	from            keyspace.Address
	round           round
	syncDue, sumDue instant
	busy            bool

	filter     [][]byte
	generation uint64
	// pause is how long the topics can do without the next page, as of pauseSet.
	pause    time.Duration
	pauseSet instant
}

// round says what the pages of one pass over a tap's range are asked for.
type round struct {
	// A sync that is due is told to all topics, and any other only to those that wait for one.
	sync, due bool
	sums      bool
}

// startTap is called with the hub's lock held.
func (h *Hub) startTap(within keyspace.Range) *tap {
	t := &tap{hub: h, within: within, woken: syncx.NewSignal(), from: within.Start}
	t.ctx, t.cancel = context.WithCancel(h.ctx)
	h.workers.Go(func() {
		for t.ctx.Err() == nil {
			if pause := t.poll(); pause > 0 {
				select {
				case <-time.After(pause):
				case <-t.woken:
				case <-t.ctx.Done():
				}
			}
		}
	})
	return t
}

// urge has the tap sync soon. The caller holds the hub's lock.
func (t *tap) urge() {
	t.woken.Raise()
	if t.urged = true; t.interrupt != nil {
		t.interrupt()
	}
}

// poll gets one page and hands it on. It returns how long to pause.
func (t *tap) poll() time.Duration {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	request, asked := t.prepare(cancel)
	if len(request.Filter) == 0 { // the last topic has gone
		t.hub.rearranged.Raise()
		return retryPause
	}
	p, err := t.hub.read(ctx, request, t.busy)

	t.hub.mu.Lock()
	defer t.hub.mu.Unlock()
	t.interrupt, t.busy = nil, false
	switch rest := (keyspace.Range{Start: t.from, End: t.within.End}); {
	case ctx.Err() != nil:
		return 0
	case errors.Is(err, errForgotten): // the next page begins at the present
		t.hub.forget(rest)
		t.urged = true
		return 0
	case err != nil:
		t.urged = t.urged || t.round.sync
		t.hub.rearranged.Raise()
		return retryPause
	}
	t.hub.deliver(p, t.round, asked)
	return t.advance(p, asked)
}

// prepare returns the next request, and the time at which it was made.
func (t *tap) prepare(interrupt context.CancelFunc) (*peerpb.ChangesRequest, instant) {
	h := t.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	now, rest := h.now(), keyspace.Range{Start: t.from, End: t.within.End}
	t.lookAtTopics(now)
	since := h.at.Within(rest)
	request := &peerpb.ChangesRequest{
		Start: []byte(rest.Start), End: []byte(rest.End), Since: keyspace.RevisionsProto(since), Filter: t.filter, LimitBytes: operation.MaxScanBytes,
	}
	if len(since) == 1 && since[0].Range == rest {
		request.KnownEpoch = uint64(since[0].Value.Epoch)
	}
	if t.from == t.within.Start {
		due := now >= t.syncDue
		t.round = round{sync: due || t.urged, due: due, sums: due || t.urged || t.sumDue != 0 && now >= t.sumDue}
		if t.urged = false; !t.round.sums {
			request.Wait, t.interrupt = int64(t.wait(now)), interrupt
		}
	}
	request.Fresh, request.Salted, request.Settle = t.round.sums, t.round.sums, t.round.sync
	return request, now
}

func (t *tap) wait(now instant) time.Duration {
	until := t.syncDue
	if t.sumDue != 0 {
		until = min(until, t.sumDue)
	}
	if t.busy {
		until = min(until, now+busyWait)
	}
	return until - now
}

// lookAtTopics brings the filter and the pause up to date.
func (t *tap) lookAtTopics(now instant) {
	x := &t.hub.index
	if t.generation != x.generation {
		t.filter, t.generation, t.pauseSet = x.cover(t.within), x.generation, 0
	}
	if t.pauseSet == 0 || now-t.pauseSet > tickInterval {
		t.pause, t.pauseSet = longestRest, now
		x.each(t.within, func(e *indexEntry) bool {
			t.pause = min(t.pause, e.topic.rest()/2)
			return t.pause > shortestPause
		})
	}
}

// advance notes a page that has been delivered, and returns how long to pause.
func (t *tap) advance(p *page, asked instant) time.Duration {
	t.busy = len(p.Entries) >= busyEntries
	if p.Route != nil {
		t.hub.rearranged.Raise()
	}
	if t.from == t.within.Start && t.round.sums {
		t.sumDue = 0
	}
	if p.AnySalted && t.sumDue == 0 {
		t.sumDue = asked + sumInterval
	}
	if t.from == t.within.Start && t.round.due {
		t.syncDue = asked.Truncate(syncInterval) + syncInterval
	}
	if len(p.Unsettled) > 0 || t.round.sync && len(p.unsummed) > 0 {
		t.syncDue = min(t.syncDue, t.hub.now()+retryPause)
	}
	if t.from = p.covered.End; t.from < t.within.End {
		return 0
	}
	if t.from = t.within.Start; len(p.Entries) == 0 {
		return 0
	}
	return min(max(t.pause, shortestPause), t.syncDue-t.hub.now())
}
