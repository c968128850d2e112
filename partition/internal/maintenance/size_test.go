package maintenance

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

type leading struct{}

func (leading) Leading() bool       { return true }
func (leading) Term() keyspace.Term { return 2 }

func TestCountThatEndsAfterAClearIsTakenAgain(t *testing.T) {
	store, err := storage.Open(storage.Options{Dir: "data", FS: vfs.NewMem(), MemoryBytes: 32 << 20, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	state := fsm.Newborn(keyspace.Descriptor{Range: keyspace.UserRange})
	e := &SizeEstimator{Replica: Replica{Group: leading{}, State: func() *fsm.State { return &state }, Store: store, Clock: clock.New(time.Now)}}

	slow := e.count(t.Context())
	if e.Current() != slow {
		t.Fatal("a fresh count does not stand")
	}
	e.Cleared()
	e.count(t.Context())
	e.last.Store(slow)
	if e.Current() != nil {
		t.Error("a count from before the clear stands")
	}
	pacer := CountPacer{endedAt: time.Hour}
	if pacer.CountIfDue(t.Context(), e, 1<<20); e.Current() == nil {
		t.Error("the partition was not counted again")
	}
}

func TestAPartitionThatShrinksIsCountedSoon(t *testing.T) {
	const size, took = 1 << 20, time.Second
	for name, c := range map[string]struct {
		added, removed int64
		dueAfter       time.Duration
	}{
		"most has expired":          {0, size / 2, shrunkCountRest * took},
		"a little has expired":      {0, size / 100, countRest * took},
		"as much comes as expires":  {size / 2, size / 2, countRest * took},
		"a little has been written": {size / 100, 0, quietCountRest * took},
	} {
		synctest.Test(t, func(t *testing.T) {
			state := fsm.Newborn(keyspace.Descriptor{Range: keyspace.UserRange})
			e := &SizeEstimator{Replica: Replica{Group: leading{}, State: func() *fsm.State { return &state }, Clock: clock.New(time.Now)}}
			e.last.Store(&Count{SizeBytes: size, covered: state.Range, term: leading{}.Term(), took: took})
			e.Wrote(c.added + c.removed)
			e.Removed(c.removed)
			pacer := CountPacer{took: took}
			time.Sleep(c.dueAfter)
			early := pacer.due(e, 100*size)
			if time.Sleep(time.Millisecond); early || !pacer.due(e, 100*size) {
				t.Errorf("%s: the count is not due after just %s", name, c.dueAfter)
			}
		})
	}
}
