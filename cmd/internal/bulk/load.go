package bulk

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// windowBytes bounds the puts in flight. Each put counts as its key and value plus putBytes.
	windowBytes = 4 << 20
	putBytes    = 4 << 10
	// Throttled puts are repeated until none at all has got through for this long.
	throttledTimeout = 30 * time.Second
)

// Putter is a client.Tenant.
type Putter interface {
	Put(ctx context.Context, key string, value []byte, options ...client.PutOption) (client.Version, error)
}

// Totals count records.
type Totals struct {
	Keys, Bytes uint64
	// Expired counts the keys among them whose time had passed, by this machine's clock.
	Expired uint64
}

// Add counts one more record.
func (t *Totals) Add(r Record) {
	t.Keys++
	t.Bytes += uint64(len(r.Key) + len(r.Value))
	if !r.ExpireTime.IsZero() && r.ExpireTime.Before(time.Now()) {
		t.Expired++
	}
}

type loader struct {
	tenant   Putter
	progress func(Totals)
	// stop keeps further puts from beginning. Those under way go on, so that the totals are true.
	stop context.CancelFunc

	mu sync.Mutex
	// latest has a channel for each key with a put in flight. The key's newest put closes it when
	// it ends.
	latest     map[string]chan struct{}
	written    Totals
	progressed time.Time
	// failure is the error of the earliest line that failed, and failedAt is that line.
	failure  error
	failedAt Line
}

// Load writes many records concurrently. It writes the records of one key in order, so the last one
// wins. It stops at the first error, by when it has written all lines before the one that the error
// names. It calls progress after each record, never concurrently.
func Load(ctx context.Context, tenant Putter, records iter.Seq2[Record, error], progress func(Totals)) (Totals, error) {
	going, stop := context.WithCancel(ctx)
	defer stop()
	l := &loader{tenant: tenant, progress: progress, stop: stop, latest: map[string]chan struct{}{}, progressed: time.Now()}
	window := semaphore.NewWeighted(windowBytes)
	var puts sync.WaitGroup
	var unread error
	for record, err := range records {
		weight := int64(len(record.Key) + len(record.Value) + putBytes)
		if unread = err; unread == nil {
			unread = window.Acquire(going, weight)
		}
		if unread != nil {
			break
		}
		before, done := l.begin(record.Key)
		puts.Go(func() {
			defer window.Release(weight)
			if before != nil {
				<-before
			}
			l.end(record, done, l.put(ctx, record))
		})
	}
	puts.Wait()
	if l.failure != nil {
		return l.written, l.failure
	}
	return l.written, unread
}

func (l *loader) begin(key string) (before, done chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before, done = l.latest[key], make(chan struct{})
	l.latest[key] = done
	return before, done
}

func (l *loader) put(ctx context.Context, r Record) error {
	options := []client.PutOption{client.Bulk()}
	if !r.ExpireTime.IsZero() {
		options = append(options, client.ExpireAt(r.ExpireTime))
	}
	for !l.failedBefore(r.Line) {
		_, err := l.tenant.Put(ctx, r.Key, r.Value, options...)
		var refusal *client.Error
		if !errors.Is(err, client.ErrThrottled) || !errors.As(err, &refusal) || l.stalledFor()+refusal.RetryAfter > throttledTimeout {
			return err
		}
		if !syncx.Sleep(ctx, refusal.RetryAfter+rand.N(time.Second)) {
			return err
		}
	}
	return context.Canceled
}

func (l *loader) failedBefore(line Line) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure != nil && l.failedAt < line
}

func (l *loader) stalledFor() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.progressed)
}

func (l *loader) end(r Record, done chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer close(done)
	if l.latest[r.Key] == done {
		delete(l.latest, r.Key)
	}
	switch {
	case err == nil:
		l.written.Add(r)
		l.progressed = time.Now()
		l.progress(l.written)
	case l.failure == nil || r.Line < l.failedAt:
		l.failure, l.failedAt = fmt.Errorf("%s: %w", r.place(), err), r.Line
		l.stop()
	}
}
