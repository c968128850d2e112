package workload

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const watchPeriod = 50 * time.Millisecond

func (s *memoryStore) Publish(ctx context.Context, tenant, key string, value []byte) (version uint64, err error) {
	err = s.call(ctx, tenant, "put "+key, func() {
		s.changes++
		s.values[key], version = value, uint64(s.changes)
	})
	return version, err
}

// Watch sends the latest state once in each watchPeriod.
func (s *memoryStore) Watch(ctx context.Context, _, key string, o Observer) error {
	o.Synced()
	for n := 0; syncx.Sleep(ctx, watchPeriod); n++ {
		s.mu.Lock()
		value, version := s.values[key], uint64(s.changes)
		s.mu.Unlock()
		switch {
		case n < 2:
		case s.fault == "stalls":
			continue
		case s.fault == "goes back" && n == 2:
			version = 1
		case s.fault == "corrupts":
			value = value[1:]
		}
		o.Event(key, value, version)
	}
	return ctx.Err()
}

func watched(t *testing.T, fault string) (r Report) {
	w, s := builtIn(t, "viral-watch", MinKeys), newMemoryStore()
	s.fault = fault
	synctest.Test(t, func(t *testing.T) {
		audience, err := w.Watch(t.Context(), Clients{s})
		if err != nil {
			t.Fatal(err)
		}
		r = w.Start(t.Context(), Clients{s}, Options{Duration: 4 * watchPeriod, Callers: 4}).Wait()
		audience.Finish(t.Context(), &r)
	})
	return r
}

func TestAWriteThatIsLeftOutIsDelayedUntilTheNextEvent(t *testing.T) {
	r := watched(t, "")
	d := r.Delivery
	if r.Operations != 200 || r.Errors+r.Wrong != 0 || d.Behind != 0 || d.Events < 4*viralWatchers || d.P50Ms < 23 || d.P50Ms > 27 || d.MaxMs < 48 || d.MaxMs > 51 {
		t.Errorf("%d writes, %+v, %+v", r.Operations, r.Failures, d)
	}
}

func TestFaultyWatchesAreCaught(t *testing.T) {
	for fault, want := range map[string]string{"goes back": "went back", "corrupts": "never written"} {
		if r := watched(t, fault); !strings.Contains(r.FirstWrong, want) {
			t.Errorf("a watch that %s gives %+v", fault, r.Failures)
		}
	}
	if d := watched(t, "stalls").Delivery; d.Behind != viralWatchers || d.P99Ms < float64(finishGrace.Milliseconds()) {
		t.Errorf("watches that stall give %+v", d)
	}
}
