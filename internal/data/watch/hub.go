// Package watch serves a node's watches. docs/internals/watch.md explains the design.
//
// A tap follows one partition for the whole node. The hub hands its changes to topics, each of which
// serves all watchers of the same keys, and publishes their latest states in editions. A watcher that is
// new, or has fallen behind its topic, reads pages from the replicas by itself until it can join again.
// So nothing is queued for any one watcher, and a slow one holds up nobody.
//
// The package knows nothing of gRPC's streams, of tokens or of limits. The gateway sees to those.
package watch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// Events that wait for watchers may take one part in this many of the node's memory.
	editionsShare = 32
	// maxPulls bounds the pages that watchers read at once.
	maxPulls     = 16
	tickInterval = 250 * time.Millisecond
	// routePause is how soon the hub looks again for a partition that it did not find.
	routePause = 10 * time.Millisecond
)

// instant is a time since the hub began. It is never 0, so that 0 can mean "never".
type instant = time.Duration

// Config is what a hub is made of.
type Config struct {
	Cluster     keyspace.ClusterID
	Incarnation keyspace.Incarnation
	Node        keyspace.NodeID
	Replicas    Replicas
	Router      Router
	MemoryBytes int64
}

// Hub is all watches of one node. It is safe for concurrent use.
type Hub struct {
	source
	cluster     clusterMark
	began       time.Time
	budgetBytes int
	pulls       *semaphore.Weighted
	// rearranged is raised when the taps may no longer match the partitions and the topics.
	rearranged syncx.Signal

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	events, responses, resets, catchUps atomic.Uint64

	mu     sync.Mutex
	topics map[subject]*topic
	index  index
	// joining has the topics in which a watcher waits for a sync.
	joining map[*topic]struct{}
	taps    keyspace.RangeMap[*tap]
	// The topics have been given all changes up to at. Where there is a moment, that includes every
	// write which was acknowledged before it, for the topics that there were then.
	at      keyspace.Revisions
	moments keyspace.RangeMap[instant]
	// pages counts those that the taps have brought.
	pages     uint64
	heldBytes int
}

// Start returns a hub, which does nothing until there is a watcher.
func Start(config Config) *Hub {
	h := &Hub{
		source: source{config.Node, config.Replicas, config.Router}, cluster: markOf(config.Cluster, config.Incarnation), began: time.Now(),
		budgetBytes: int(config.MemoryBytes / editionsShare), pulls: semaphore.NewWeighted(maxPulls), rearranged: syncx.NewSignal(),
		topics: map[subject]*topic{}, joining: map[*topic]struct{}{},
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.workers.Go(h.supervise)
	return h
}

// Close stops the taps. The watches must have ended.
func (h *Hub) Close() {
	h.cancel()
	h.workers.Wait()
}

func (h *Hub) now() instant { return time.Since(h.began) + 1 }

func (h *Hub) enter(w *watcher, s subject) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.topic = h.topics[s]; w.topic == nil {
		w.topic = &topic{
			subject: s, hub: h, cursors: newCursorWriter(h.cluster, s.Keys), layout: s.unbucketed(),
			watchers: map[*watcher]struct{}{}, next: make(chan struct{}),
		}
		h.topics[s] = w.topic
		h.index.add(w.topic, w.topic.layout.ranges...)
		h.rearranged.Raise()
	}
	w.topic.watchers[w] = struct{}{}
}

func (h *Hub) leave(w *watcher) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := w.topic
	if delete(t.watchers, w); len(t.watchers) == 0 {
		t.clear()
		t.stopTimer()
		delete(h.topics, t.subject)
		delete(h.joining, t)
		h.index.remove(t)
	}
}

// supervise keeps one tap for each partition that has watched keys.
func (h *Hub) supervise() {
	var tick, retry <-chan time.Time // nil while nothing is watched
	for {
		select {
		case <-h.ctx.Done():
			return
		case <-h.rearranged:
		case <-retry:
		case <-tick:
			tick = nil
			h.wakeStale()
		}
		watching, unrouted := h.arrangeTaps()
		if watching && tick == nil {
			tick = time.After(tickInterval)
		}
		if retry = nil; unrouted {
			retry = time.After(routePause)
			h.router.Refresh()
		}
		syncx.Sleep(h.ctx, time.Millisecond) // many watchers may be arriving
	}
}

// wakeStale wakes the watchers of topics that are not being synced, so that they can give up in time.
func (h *Hub) wakeStale() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.now()
	for _, t := range h.topics {
		if now-t.latest.moment > 2*syncInterval && now-t.latest.published >= tickInterval/2 {
			t.offer(now)
		}
	}
}

// arrangeTaps reports whether anything is watched, and whether any of that has no known partition.
func (h *Hub) arrangeTaps() (watching, unrouted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	directory := h.router.Directory()
	var taps keyspace.RangeMap[*tap]
	for _, route := range directory {
		if !h.index.overlaps(route.Range) {
			continue
		}
		t, running := h.taps.Find(route.Range.Start)
		if !running || t.within != route.Range {
			t = h.startTap(route.Range)
		}
		taps = append(taps, keyspace.Piece[*tap]{Range: route.Range, Value: t})
	}
	for _, old := range h.taps {
		if kept, _ := taps.Find(old.Start); kept != old.Value {
			old.Value.cancel()
		}
	}
	h.taps = taps
	for _, gap := range taps.Gaps(keyspace.UserRange) {
		if h.index.overlaps(gap) {
			unrouted = true
		} else if len(h.at.Overlapping(gap)) > 0 {
			h.forget(gap)
		}
	}
	return len(h.topics) > 0, unrouted
}

// forget gives up following a range from where the hub has got to. The caller holds the lock.
func (h *Hub) forget(r keyspace.Range) {
	h.at, h.moments = h.at.Replace(r, nil), h.moments.Replace(r, nil)
	for _, t := range h.index.topics(r) {
		t.interrupt(h.now())
	}
}
