package storage

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
)

// A value that has been deleted or overwritten stays in Pebble's files until later writes
// happen to push it out, which on a quiet node is never. It can be in three places:
//
//   - A write-ahead log. Pebble keeps old ones to write over, and never shortens them.
//   - A table, until a compaction brings the newer write down to it.
//   - A table that was written while a Checkpoint was open, beside the newer write.
//
// Scrubbing removes it from all three. A store is scrubbed only after a tenant's data has changed.

const (
	scrubInterval = 5 * time.Minute
	// promptScrubDelay is how soon a pass follows the deletion of a tenant. By then
	// the raft logs have been truncated too.
	promptScrubDelay = 45 * time.Second
	// Scrubbing the records may rewrite all their tables. So it is followed by a rest that
	// is scrubRest times as long, up to a limit.
	scrubRest    = 100
	maxScrubRest = 12 * time.Hour
	// A periodic pass would take much of a small node's CPU for seconds. So each of its steps is followed by a
	// pause that is stepPause times as long, until the pauses add up to maxPauses. That still ends the pass
	// within the documented time.
	stepPause = 9
	maxPauses = 30 * time.Second
	// maxRotations is more than the write-ahead logs that Pebble keeps.
	maxRotations = 8
)

// scrubber removes old values from the files. One goroutine owns it, except for the atomic fields.
type scrubber struct {
	data, logs *engine.DB
	// prompt asks for a pass after promptScrubDelay.
	prompt atomic.Bool
	// replacing is set while no write-ahead log may be reused.
	replacing atomic.Bool

	// tablesDue is set while the records' tables wait for restUntil.
	tablesDue bool
	restUntil time.Time
}

func (c *scrubber) run(ctx context.Context, logger *slog.Logger) {
	for last := time.Now(); syncx.AwaitBeat(ctx, time.Second); {
		prompt := c.prompt.Swap(false)
		if prompt && !syncx.Sleep(ctx, promptScrubDelay) {
			return
		}
		if prompt || time.Since(last) >= scrubInterval {
			last = time.Now()
			pace := &scrubPace{hurry: &c.prompt, pausesLeft: maxPauses}
			if prompt {
				pace.pausesLeft = 0
			}
			if err := c.pass(ctx, pace); err != nil && ctx.Err() == nil {
				logger.Warn("deleted values stay on disk until the next attempt to remove them", "error", err)
			}
		}
	}
}

// scrubPace spaces out the steps of one pass.
type scrubPace struct {
	// hurry ends the pauses, since a prompt pass is waiting.
	hurry      *atomic.Bool
	pausesLeft time.Duration
	// worked is how long the steps have taken.
	worked time.Duration
}

// step does some work, and then pauses.
func (p *scrubPace) step(ctx context.Context, work func() error) error {
	began := time.Now()
	if err := work(); err != nil {
		return err
	}
	took := time.Since(began)
	pause := min(stepPause*took, p.pausesLeft)
	p.worked, p.pausesLeft = p.worked+took, p.pausesLeft-pause
	for ; pause > 0 && !p.hurry.Load(); pause -= time.Second {
		if !syncx.Sleep(ctx, min(pause, time.Second)) {
			return ctx.Err()
		}
	}
	return nil
}

// pass scrubs whatever has changed. The next pass repeats anything that fails.
func (c *scrubber) pass(ctx context.Context, pace *scrubPace) error {
	began := time.Now()
	if c.logs.NeedsScrub.Swap(false) {
		if err := errors.Join(c.replaceWALs(ctx, c.logs, pace), compactAll(ctx, c.logs, pace)); err != nil {
			c.logs.NeedsScrub.Store(true)
			return err
		}
	}
	if c.data.NeedsScrub.Swap(false) {
		c.tablesDue = true
		if err := c.replaceWALs(ctx, c.data, pace); err != nil {
			c.data.NeedsScrub.Store(true)
			return err
		}
	}
	if before := pace.worked; c.tablesDue && !time.Now().Before(c.restUntil) {
		if err := errors.Join(overlapPinnedTables(ctx, c.data), compactAll(ctx, c.data, pace)); err != nil {
			return err
		}
		// The rest counts from the start of the pass, so that the pauses do not put off the next one.
		c.tablesDue, c.restUntil = false, began.Add(min(scrubRest*(pace.worked-before), maxScrubRest))
	}
	return nil
}

// replaceWALs flushes until all of an engine's present write-ahead logs are gone. Each flush
// begins a new log in place of the oldest.
func (c *scrubber) replaceWALs(ctx context.Context, db *engine.DB, pace *scrubPace) error {
	c.replacing.Store(true)
	defer c.replacing.Store(false)
	old, err := db.Dir.FS.List(db.Dir.Path)
	for rotations := 0; err == nil && slices.ContainsFunc(old, integrity.IsWAL); rotations++ {
		if rotations == maxRotations {
			return errors.New("an old write-ahead log is still there")
		}
		var left []string
		if err = pace.step(ctx, func() error { return flush(ctx, db) }); err == nil {
			left, err = db.Dir.FS.List(db.Dir.Path)
		}
		old = slices.DeleteFunc(old, func(name string) bool { return !slices.Contains(left, name) })
	}
	return err
}

// replacingFS gives Pebble a new file in place of an old write-ahead log, while the scrubber
// wants that. At other times logs are reused, which makes their syncs cheaper.
type replacingFS struct {
	vfs.FS
	replacing *atomic.Bool
}

func (r replacingFS) Unwrap() vfs.FS { return r.FS }

func (r replacingFS) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if !r.replacing.Load() {
		return r.FS.ReuseForWrite(old, path, category)
	}
	if err := r.Remove(old); err != nil {
		return nil, err
	}
	return r.Create(path, category)
}

// overlapPinnedTables gives the next compaction a reason to rewrite the tables that kept old
// values for a Checkpoint. To that end it deletes their range keys, which changes nothing,
// since the store uses no range keys.
func overlapPinnedTables(ctx context.Context, db *engine.DB) error {
	levels, err := db.SSTables(pebble.WithProperties())
	if err != nil {
		return err
	}
	pinned := slices.DeleteFunc(slices.Concat(levels...), func(t pebble.SSTableInfo) bool { return t.Properties.SnapshotPinnedKeys == 0 })
	for _, table := range pinned {
		if err := db.RangeKeyDelete(table.Smallest.UserKey, append(bytes.Clone(table.Largest.UserKey), 0), pebble.NoSync); err != nil {
			return err
		}
	}
	if len(pinned) == 0 {
		return nil
	}
	return flush(ctx, db)
}

// compactAll compacts every table down to the bottom level, which drops the values that it replaces.
func compactAll(ctx context.Context, db *engine.DB, pace *scrubPace) error {
	found, err := slicesToCompact(db, func(pebble.SSTableInfo) bool { return true })
	for i := 0; err == nil && i < len(found); i++ {
		err = pace.step(ctx, func() error { return db.Compact(ctx, found[i].from, found[i].to, false) })
	}
	return err
}

func flush(ctx context.Context, db *engine.DB) error {
	flushed, err := db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
