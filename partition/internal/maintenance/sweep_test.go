package maintenance

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

func TestOnlyManyExpiredRowsAreABacklog(t *testing.T) {
	for oneIn, want := range map[int]bool{2: true, 100: false} {
		store, err := storage.Open(storage.Options{Dir: "data", FS: vfs.NewMem(), MemoryBytes: 32 << 20, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		batch := store.NewBatch()
		for i := range 3 * backlogRows {
			record := storage.Record{ExpireTime: storage.EndOfTime}
			if i%oneIn == 0 {
				record.ExpireTime = 1
			}
			batch.Set(keyspace.Encode("t", 0, fmt.Append(nil, i)), record)
		}
		batch.Commit(false)
		state, swept := fsm.Newborn(keyspace.Descriptor{Range: keyspace.UserRange}), 0
		s := &Sweeper{
			Replica: Replica{Group: leading{}, State: func() *fsm.State { return &state }, Store: store, Clock: clock.New(time.Now)},
			Propose: func(sweep *peerpb.Sweep) bool { swept += len(sweep.Addresses); return true },
		}
		if backlog := s.Step(); backlog != want || swept != 3*backlogRows/oneIn {
			t.Errorf("with one row in %d expired, a step swept %d; backlog: %t", oneIn, swept, backlog)
		}
	}
}
