package maintenance

import (
	"log/slog"
	"testing"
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
	pacer := CountPacer{restUntil: time.Hour}
	if pacer.CountIfDue(t.Context(), e, 1<<20); e.Current() == nil {
		t.Error("the partition was not counted again")
	}
}
