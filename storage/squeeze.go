package storage

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/syncx"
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
	for pause := squeezeInterval; syncx.Sleep(ctx, pause); {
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
		if err := flush(ctx, r.db); err != nil {
			return err
		}
		r.flushedBytes = m.WAL.BytesIn
	}
	levels, err := r.db.SSTables(pebble.WithProperties())
	if err != nil {
		return err
	}
	for _, slice := range slicesBelow(levels, func(t pebble.SSTableInfo) bool { return t.Properties.NumDeletions > 0 }) {
		if r.store.Room() == Ample {
			break
		}
		if err := r.db.Compact(ctx, slice.from, slice.to, false); err != nil {
			return err
		}
	}
	return nil
}

// slicesBelow cuts the keys at the tables of the bottom level, so that no
// compaction needs much room, and returns the slices that have a wanted table above them.
func slicesBelow(levels [][]pebble.SSTableInfo, wanted func(pebble.SSTableInfo) bool) (found []span) {
	bottom := len(levels) - 1
	above := slices.DeleteFunc(slices.Concat(levels[:bottom]...), func(t pebble.SSTableInfo) bool { return !wanted(t) })
	cuts := [][]byte{{}}
	for _, table := range levels[bottom] {
		cuts = append(cuts, table.Largest.UserKey)
	}
	cuts = append(cuts, []byte{0xff})
	for i, to := range cuts[1:] {
		from := append(bytes.Clone(cuts[i]), 0)
		if bytes.Equal(from, to) { // Pebble compacts no less than two keys
			from = cuts[i]
		}
		if bytes.Compare(from, to) < 0 && slices.ContainsFunc(above, func(t pebble.SSTableInfo) bool {
			return bytes.Compare(t.Smallest.UserKey, to) <= 0 && bytes.Compare(t.Largest.UserKey, from) >= 0
		}) {
			found = append(found, span{from, to})
		}
	}
	return found
}
