package storage

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/storage/internal/diskspace"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

// A deletion frees space only when a compaction brings it down to the value that it deletes, and
// Pebble compacts only as writes come. A full store gets few writes, so it runs reclaiming compactions
// of its own.

const (
	compactInterval = time.Second
	// Flushing stops well short of the depth at which Pebble holds writers up.
	maxFlushDepth = 8
)

// joinedGapBytes is the most data between two cleared ranges for which they are compacted as one. Each
// compaction rewrites whole tables, so apart they would rewrite the same ones again.
const joinedGapBytes = 16 << 20

// Reclaim gives the space of cleared ranges back to the file system. Left alone, Pebble
// would do so only once enough other writes had filled its memtable. Files that an open
// view uses go when that is closed, and the write-ahead logs are scrubbed soon after.
func (s *Store) Reclaim(ctx context.Context, cleared ...keyspace.Range) {
	s.scrubber.prompt.Store(true)
	for _, r := range s.joinNeighbours(cleared) {
		for _, within := range rangeSpans(r) {
			if err := s.data.Compact(ctx, within.from, within.to, false); err != nil {
				if ctx.Err() == nil {
					s.options.Logger.Warn("deleted keys keep their space until a later compaction", "error", err)
				}
				return
			}
		}
	}
}

// joinNeighbours sorts ranges, and joins those that have little data between them.
func (s *Store) joinNeighbours(ranges []keyspace.Range) (joined []keyspace.Range) {
	near := func(gap keyspace.Range) bool {
		if gap.Empty() {
			return true
		}
		records := addressSpan(recordPrefix, gap)
		bytes, err := s.data.EstimateDiskUsage(records.from, records.to)
		return err == nil && bytes <= joinedGapBytes
	}
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b keyspace.Range) int { return cmp.Compare(a.Start, b.Start) }) {
		if last := len(joined) - 1; last >= 0 && near(keyspace.Range{Start: joined[last].End, End: r.Start}) {
			joined[last].End = max(joined[last].End, r.End)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

func compactWhileFull(ctx context.Context, space *diskspace.Monitor, logger *slog.Logger, engines ...*engine.DB) {
	flushedBytes := map[*engine.DB]uint64{} // how much each engine had been given when it was last flushed
	reclaim := func(db *engine.DB) error {
		if space.Room() != Full {
			return nil
		}
		if m := db.Metrics(); m.WAL.BytesIn != flushedBytes[db] && m.Levels[0].Sublevels < maxFlushDepth {
			if err := flush(ctx, db); err != nil {
				return err
			}
			flushedBytes[db] = m.WAL.BytesIn
		}
		found, err := slicesToCompact(db, func(t pebble.SSTableInfo) bool { return t.Properties.NumDeletions > 0 })
		for i := 0; err == nil && i < len(found) && space.Room() != Ample; i++ {
			err = db.Compact(ctx, found[i].from, found[i].to, false)
		}
		return err
	}
	for pause := compactInterval; syncx.Sleep(ctx, pause); {
		began := time.Now()
		for _, db := range engines {
			if err := reclaim(db); err != nil && ctx.Err() == nil {
				logger.Warn("could not free the space of deleted data", "error", err)
			}
		}
		pause = max(syncx.UntilBeat(compactInterval), time.Since(began))
	}
}

// slicesToCompact returns the slices of keys whose compaction brings the wanted tables into the bottom level.
func slicesToCompact(db *engine.DB, wanted func(pebble.SSTableInfo) bool) ([]span, error) {
	levels, err := db.SSTables(pebble.WithProperties())
	if err != nil {
		return nil, err
	}
	return slicesBelow(levels, wanted), nil
}

// slicesBelow divides the keys at the boundaries of the bottom level's tables, so that no single
// compaction needs much room. It returns the slices that a wanted table of a higher level overlaps.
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
