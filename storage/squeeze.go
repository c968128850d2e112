package storage

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/pace"
)

// A deletion frees space only when a compaction brings it down to what it deletes,
// and Pebble compacts as writes come. A full store has few, so it compacts by itself.

const (
	squeezeInterval = time.Second
	// Flushing stops well short of the depth at which Pebble holds writers up.
	maxSqueezeDepth = 8
)

func (s *Store) squeeze(ctx context.Context) {
	engines := []*squeezer{{store: s, db: s.logs}, {store: s, db: s.data}}
	for pause := squeezeInterval; pace.Sleep(ctx, pause); {
		began := time.Now()
		for _, engine := range engines {
			if err := engine.pass(ctx); err != nil && ctx.Err() == nil {
				s.options.Logger.Warn("could not free the space of deleted data", "error", err)
			}
		}
		pause = max(squeezeInterval, time.Since(began))
	}
}

type squeezer struct {
	store *Store
	db    *pebble.DB
	// flushedBytes is how much the engine had been given by the last flush.
	flushedBytes uint64
}

func (r *squeezer) pass(ctx context.Context) error {
	if r.store.Room() != Full {
		return nil
	}
	if m := r.db.Metrics(); m.WAL.BytesIn != r.flushedBytes && m.Levels[0].Sublevels < maxSqueezeDepth {
		flushed, err := r.db.AsyncFlush()
		if err != nil {
			return err
		}
		select {
		case <-flushed:
			r.flushedBytes = m.WAL.BytesIn
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	levels, err := r.db.SSTables(pebble.WithProperties())
	if err != nil {
		return err
	}
	for _, slice := range slicesWithDeletions(levels) {
		if r.store.Room() == Ample {
			break
		}
		if err := r.db.Compact(ctx, slice.from, slice.to, false); err != nil {
			return err
		}
	}
	return nil
}

// slicesWithDeletions cuts the keys at the tables of the bottom level, so that no
// compaction needs much room, and returns the slices that have deletions above them.
func slicesWithDeletions(levels [][]pebble.SSTableInfo) (found []span) {
	bottom := len(levels) - 1
	deleting := slices.DeleteFunc(slices.Concat(levels[:bottom]...), func(t pebble.SSTableInfo) bool { return t.Properties.NumDeletions == 0 })
	cuts := [][]byte{{}}
	for _, table := range levels[bottom] {
		cuts = append(cuts, table.Largest.UserKey)
	}
	cuts = append(cuts, []byte{0xff})
	for i, to := range cuts[1:] {
		from := append(bytes.Clone(cuts[i]), 0)
		if bytes.Compare(from, to) < 0 && slices.ContainsFunc(deleting, func(t pebble.SSTableInfo) bool {
			return bytes.Compare(t.Smallest.UserKey, to) <= 0 && bytes.Compare(t.Largest.UserKey, from) >= 0
		}) {
			found = append(found, span{from, to})
		}
	}
	return found
}
