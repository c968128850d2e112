package storage

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// A deletion frees space only when a compaction brings it down to the value that it deletes, and
// Pebble compacts only as writes come. A full store gets few writes, so it runs reclaiming compactions
// of its own.

const (
	compactInterval = time.Second
	// Flushing stops well short of the depth at which Pebble holds writers up.
	maxFlushDepth = 8
)

func (s *Store) compactWhileFull(ctx context.Context) {
	engines := []*compactor{{store: s, db: s.logs}, {store: s, db: s.data}}
	for pause := compactInterval; syncx.Sleep(ctx, pause); {
		began := time.Now()
		for _, engine := range engines {
			if err := engine.pass(ctx); err != nil && ctx.Err() == nil {
				s.options.Logger.Warn("could not free the space of deleted data", "error", err)
			}
		}
		pause = max(compactInterval, time.Since(began))
	}
}

type compactor struct {
	store *Store
	db    *pebble.DB
	// flushedBytes is how much the engine had been given by the last flush.
	flushedBytes uint64
}

func (c *compactor) pass(ctx context.Context) error {
	if c.store.Room() != Full {
		return nil
	}
	if m := c.db.Metrics(); m.WAL.BytesIn != c.flushedBytes && m.Levels[0].Sublevels < maxFlushDepth {
		if err := flush(ctx, c.db); err != nil {
			return err
		}
		c.flushedBytes = m.WAL.BytesIn
	}
	levels, err := c.db.SSTables(pebble.WithProperties())
	if err != nil {
		return err
	}
	for _, slice := range slicesBelow(levels, func(t pebble.SSTableInfo) bool { return t.Properties.NumDeletions > 0 }) {
		if c.store.Room() == Ample {
			break
		}
		if err := c.db.Compact(ctx, slice.from, slice.to, false); err != nil {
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
