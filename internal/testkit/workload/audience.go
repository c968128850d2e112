package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	viralWatchers   = 1000
	viralWritesPerS = 1000
	// Watchers have this long to be ready. After a run they have finishGrace to catch up.
	watchOpenTimeout = 30 * time.Second
	catchUpPoll      = 10 * time.Millisecond
)

// Watchable is a Store whose keys can be watched.
type Watchable interface {
	// Publish is Put, and returns the version that watchers will see.
	Publish(ctx context.Context, tenant, key string, value []byte) (version uint64, err error)
	// Watch follows a key or, if that is empty, the whole tenant, until it fails or the context ends.
	Watch(ctx context.Context, tenant, key string, o Observer) error
}

// Observer is told what one watch receives, by one goroutine.
type Observer interface {
	// Synced says that no write from now on will be missed. It may be repeated.
	Synced()
	Event(key string, value []byte, version uint64)
}

// Delivery is what the watchers of a run received.
type Delivery struct {
	Watchers int   `json:"watchers"`
	Events   int64 `json:"events"`
	// The delays are from a write's acknowledgement until a watcher has that state or a later one, over
	// all writes and all watchers. So a store gains nothing by leaving states out.
	P50Ms float64 `json:"p50_ms"`
	P99Ms float64 `json:"p99_ms"`
	MaxMs float64 `json:"max_ms"`
	// Behind counts the watchers that had not caught up at the end. Their delays count until then.
	Behind int `json:"behind"`
}

// acknowledgement is a link in the list of a key's writes, in the order in which they returned. Only
// watchers hold on to the older links, so the list is as long as the slowest is behind.
type acknowledgement struct {
	version uint64
	at      time.Time
	next    atomic.Pointer[acknowledgement]
}

// channel is a key that is written for its watchers.
type channel struct {
	key     int
	mu      sync.Mutex
	last    *acknowledgement
	highest atomic.Uint64 // of the versions in the list
}

func viralWatch(keys int) traffic {
	ch := &channel{key: percentile(keys, hotKeyPart), last: new(acknowledgement)}
	return traffic{next: ch.publish, rate: viralWritesPerS, channel: ch}
}

func (ch *channel) publish(c *caller) error {
	store, ok := c.store.(Watchable)
	if !ok {
		return errors.ErrUnsupported
	}
	key := c.data.keys[ch.key]
	sequence, _ := c.run.histories[ch.key].begin()
	version, err := store.Publish(c.ctx, c.data.tenant(), key, makeValue(key, c.origin(sequence), defaultValueBytes))
	if err != nil {
		return err
	}
	link := &acknowledgement{version: version, at: time.Now()}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.last.next.Store(link)
	ch.last = link
	ch.highest.Store(max(version, ch.highest.Load()))
	return nil
}

// watcher checks and times the events of one watch. The watch's goroutine owns it until that has ended,
// apart from version.
type watcher struct {
	ready    func()
	synced   bool
	events   int64
	failures Failures
	// The rest is only for a watcher of a channel. It has read the list up to read, and has yet to see
	// the writes in awaited.
	version atomic.Uint64
	read    *acknowledgement
	awaited []*acknowledgement
	delays  *hdrhistogram.Histogram // microseconds
}

func (w *watcher) Synced() {
	w.synced = true
	w.ready()
}

func (w *watcher) Event(key string, value []byte, version uint64) {
	if w.synced {
		w.events++
	}
	if _, valid := readValue(key, value); !valid {
		w.failures.count(&wrongResult{key, neverWritten})
	}
	if w.read == nil {
		return
	}
	if before := w.version.Load(); version < before {
		w.failures.count(&wrongResult{key, fmt.Sprintf("went back from version %d to %d in a watch", before, version)})
		return
	}
	w.reach(version, time.Now())
	w.version.Store(version)
}

// reach records the delay of each write up to a version. A write whose event came before its
// acknowledgement has none.
func (w *watcher) reach(version uint64, now time.Time) {
	for link := w.read.next.Load(); link != nil; link = link.next.Load() {
		w.read, w.awaited = link, append(w.awaited, link)
	}
	w.awaited = slices.DeleteFunc(w.awaited, func(write *acknowledgement) bool {
		if write.version > version {
			return false
		}
		var delay time.Duration
		if write.version > w.version.Load() {
			delay = max(0, min(now.Sub(write.at), longestLatency))
		}
		_ = w.delays.RecordValue(delay.Microseconds()) // fails only out of range
		return true
	})
}

// Audience is the watchers of a workload's keys.
type Audience struct {
	channel  *channel // nil if they watch all keys
	watchers []*watcher
	// Close ends the watches, and waits for them.
	Close func()
}

// HasWatchers reports whether the workload is meant to run after Watch.
func (w *Workload) HasWatchers() bool { return w.channel != nil }

// Watch opens the workload's watchers or, if it has none of its own, one on all its keys. It returns once
// they are ready for a run.
func (w *Workload) Watch(ctx context.Context, clients Clients) (*Audience, error) {
	a, key, count := &Audience{channel: w.channel}, "", 1
	if w.channel != nil {
		key, count = w.data.keys[w.channel.key], viralWatchers
	}
	opened := make(chan error, 2*count) // a watcher may send both its readiness and its failure
	for range count {
		one := &watcher{ready: sync.OnceFunc(func() { opened <- nil })}
		if w.channel != nil {
			one.read, one.delays = w.channel.last, newDelays()
		}
		a.watchers = append(a.watchers, one)
	}
	// The watches outlast an interrupted run, so that they can catch up.
	a.Close = syncx.Workers(context.WithoutCancel(ctx), count, func(ctx context.Context, n int) {
		err := errors.ErrUnsupported
		if store, ok := clients.at(n).(Watchable); ok {
			err = store.Watch(ctx, w.data.tenant(), key, a.watchers[n])
		}
		if ctx.Err() == nil {
			err = fmt.Errorf("watch %s: %w", w.data.tenant(), err)
			a.watchers[n].failures.count(err)
			opened <- err
		}
	})
	ctx, cancel := context.WithTimeout(ctx, watchOpenTimeout)
	defer cancel()
	for ready := range count {
		var err error
		select {
		case err = <-opened:
		case <-ctx.Done():
			err = fmt.Errorf("only %d of %d watchers were ready: %w", ready, count, ctx.Err())
		}
		if err != nil {
			a.Close()
			return nil, err
		}
	}
	return a, nil
}

// newDelays returns a coarse histogram, since each watcher has one.
func newDelays() *hdrhistogram.Histogram {
	return hdrhistogram.New(1, longestLatency.Microseconds(), 2)
}

// Finish lets the watchers catch up with a run that is over, closes them, and adds what they received to
// its report.
func (a *Audience) Finish(ctx context.Context, r *Report) {
	var highest uint64
	if a.channel != nil {
		highest = a.channel.highest.Load()
	}
	behind := func(w *watcher) bool { return w.version.Load() < highest }
	ctx, cancel := context.WithTimeout(ctx, finishGrace)
	defer cancel()
	for ctx.Err() == nil && slices.ContainsFunc(a.watchers, behind) {
		syncx.Sleep(ctx, catchUpPoll)
	}
	now := time.Now()
	a.Close()
	d, delays := &Delivery{Watchers: len(a.watchers)}, newDelays()
	for _, w := range a.watchers {
		if behind(w) {
			d.Behind++
		}
		if w.read != nil {
			w.reach(highest, now)
			delays.Merge(w.delays)
		}
		d.Events += w.events
		r.Add(w.failures)
	}
	d.P50Ms, d.P99Ms, d.MaxMs = milliseconds(delays, 50), milliseconds(delays, 99), milliseconds(delays, 100)
	r.Delivery = d
}
