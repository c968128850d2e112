package traffic

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// A watcher ends each call after one to three times watchFor, and resumes on any node.
	watchFor = 1500 * time.Millisecond
	// longestWatchRest bounds a watcher's pause between two calls, and between two reads of one.
	longestWatchRest = 1500 * time.Millisecond
)

// watchers keeps copies of the other workloads' keys. It writes nothing.
type watchers struct {
	*Traffic

	mu  sync.Mutex
	all []*watcher
}

// watcher is one copy. It is used by one goroutine at a time.
type watcher struct {
	*Traffic
	record history.Watcher
	cursor client.Cursor
}

// subjects each return what should be watched now. Those of workloads that keep making keys move on
// with them, which bounds the size of a copy.
func (w *watchers) subjects() []func() history.Watched {
	always := func(keys history.Watched) func() history.Watched { return func() history.Watched { return keys } }
	return []func() history.Watched{
		// The first two have keys of transactions, and the third has counters that get salted.
		always(history.Watched{Tenant: laneTenant, Start: "register/40", End: "register/c0"}),
		always(history.Watched{Tenant: hashedTenant, Prefix: "register/"}),
		always(history.Watched{Tenant: laneTenant, Prefix: "counter/"}),
		func() history.Watched {
			return history.Watched{Tenant: plainTenant, Prefix: setPrefixes(w.generation())[0]}
		},
		func() history.Watched {
			present, _ := w.surges.latest(0)
			if present.isSequence() {
				return history.Watched{Tenant: laneTenant, Prefix: present.prefix()}
			}
			return history.Watched{Tenant: laneTenant, Key: present.counter().Key}
		},
		func() history.Watched {
			phase := w.phase()
			if keysIn(phase) == 1 {
				return history.Watched{Tenant: laneTenant, Key: hotKey(phase, 0).Key}
			}
			return history.Watched{Tenant: laneTenant, Start: hotKey(phase, 0).Key, End: hotKey(phase, hotRangeKeys).Key}
		},
	}
}

func (w *watchers) run(ctx context.Context) {
	var running sync.WaitGroup
	for _, subject := range w.subjects() {
		running.Go(func() {
			var present *watcher
			for ctx.Err() == nil {
				if keys := subject(); present == nil || present.record.Watched != keys {
					present = w.add(keys)
				}
				present.follow(ctx)
				present.rest(ctx, 0.5)
			}
		})
	}
	running.Wait()
}

func (*watchers) lastReadings() []history.Request { return nil }

func (w *watchers) add(keys history.Watched) *watcher {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = append(w.all, &watcher{Traffic: w.Traffic, record: history.Watcher{Watched: keys}})
	return w.all[len(w.all)-1]
}

// follow makes one call, and now and then reads it late.
func (w *watcher) follow(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, watchFor+time.Duration(w.random.Int64N(int64(2*watchFor))))
	defer cancel()
	for update := range w.updates(ctx) {
		if update.Synced {
			w.rest(ctx, 0.1)
		}
	}
	<-ctx.Done() // a call that was refused is not repeated at once
}

// rest pauses with some probability.
func (w *watcher) rest(ctx context.Context, p float64) {
	if w.chance(p) {
		syncx.Sleep(ctx, time.Duration(w.random.Int64N(int64(longestWatchRest))))
	}
}

// updates makes one call from the last cursor, through any client, and records what it yields.
func (w *watcher) updates(ctx context.Context) iter.Seq[history.Update] {
	return func(yield func(history.Update) bool) {
		called, resumed := w.now(), w.cursor != ""
		for changes, err := range w.call(ctx) {
			if errors.Is(err, client.ErrInvalid) || errors.Is(err, client.ErrDenied) {
				w.record.Error = err.Error()
			}
			if err != nil || changes.Stale != nil {
				continue
			}
			update := history.Update{Called: called, Read: w.now(), Resumed: resumed, Reset: changes.Reset, Synced: changes.Synced}
			for _, event := range changes.Events {
				update.Events = append(update.Events, stateOf(event.Item, !event.Deleted))
			}
			w.record.Updates, w.cursor, resumed = append(w.record.Updates, update), changes.Cursor, false
			if !yield(update) {
				return
			}
		}
	}
}

func (w *watcher) tenant() client.Tenant {
	return pick(w.random, w.clients).client.Tenant(w.record.Tenant)
}

func (w *watcher) call(ctx context.Context) iter.Seq2[client.Changes, error] {
	switch keys, from := w.record.Watched, client.ResumeFrom(w.cursor); {
	case keys.Key != "":
		return w.tenant().WatchKey(ctx, keys.Key, from)
	case keys.Prefix != "":
		return w.tenant().Watch(ctx, client.Prefix(keys.Prefix), from)
	default:
		return w.tenant().Watch(ctx, client.Start(keys.Start), client.End(keys.End), from)
	}
}

// finish syncs the copy between two scans, and reports whether it need not be tried again. The scans can
// differ, because a write of unknown outcome may still be applied after the traffic has ended.
func (w *watcher) finish(ctx context.Context) bool {
	before, err := w.scan(ctx)
	if err != nil {
		return false
	}
	for update := range w.updates(ctx) {
		if update.Synced {
			after, err := w.scan(ctx)
			w.record.Scanned, w.record.Compared = after, err == nil && slices.Equal(before, after)
			break
		}
	}
	return w.record.Compared || w.record.Error != ""
}

func (w *watcher) scan(ctx context.Context) (states []history.State, err error) {
	for item, err := range w.tenant().Scan(ctx, options[client.ScanOption](w.record.Scan())...) {
		if err != nil {
			return nil, err
		}
		states = append(states, stateOf(item, true))
	}
	return states, nil
}

// stateOf leaves out the padding of a value, as the record of its put does.
func stateOf(item client.Item, found bool) history.State {
	return history.State{
		Key: item.Key, Found: found, Value: strings.TrimRight(string(item.Value), "\x00"),
		Version: history.Version(item.Version), Expires: !item.ExpireTime.IsZero(),
	}
}
