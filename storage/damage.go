package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

// All replicas share Pebble's files, and one file can hold the votes, tombstones and records of
// any of them. So damage anywhere makes the whole store unusable. The store is then marked on
// disk, and Open refuses it for as long as the mark is there.

// DamageFile marks a store as damaged, and holds the cause.
const DamageFile = "DAMAGED"

// Damage says that the store does not hold what was written to it. Open returns it,
// and Options.Fatal is given it, only once the store is marked.
type Damage struct {
	// cause names a file within the data directory, and never a key.
	cause  string
	detail error
	// keep is set if the store may hold writes that no other has.
	keep bool
}

// keepMark follows the cause in DamageFile if the store is to be kept.
const keepMark = "\nThis store may hold writes that the cluster has lost, so only an operator deletes it."

func (d *Damage) Error() string {
	if d.detail == nil {
		return d.cause
	}
	return fmt.Sprintf("%s (%v)", d.cause, d.detail)
}

func (d *Damage) mark() []byte {
	if d.keep {
		return []byte(d.cause + keepMark + "\n")
	}
	return []byte(d.cause + "\n")
}

// markedDamage returns the damage that a marker file records, or nil if there is no such file.
func markedDamage(dir files.Dir, mark string) (*Damage, error) {
	cause, err := dir.Read(mark)
	if cause == nil {
		return nil, err
	}
	text, keep := strings.CutSuffix(strings.TrimSpace(string(cause)), keepMark)
	return &Damage{cause: text, keep: keep}, nil
}

// whyNotOpened tells damage apart from a refusal by the operating system. Pebble does not flag
// all the damage that it finds on opening as corruption, such as a missing or truncated table.
func whyNotOpened(engine string, err error) error {
	if errors.As(err, new(syscall.Errno)) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return &Damage{cause: "the files in " + engine + "/ are corrupt or incomplete", detail: err}
}

// failureHandler stops the node after an I/O error, and first marks the store if the error shows
// damage. It is also Pebble's logger, since Pebble reports some failures only by logging them.
type failureHandler struct {
	dir         files.Dir
	logger      *slog.Logger
	fatal       func(error)
	stopWorkers context.CancelFunc
	marking     sync.Mutex // held while DamageFile is written
}

// must returns only if there is no error.
func (h *failureHandler) must(err error) {
	if err != nil {
		h.stopWorkers() // Pebble panics if the scrubber makes it rotate a log that has failed
		h.fatal(h.markIfDamaged(err))
		panic(fmt.Sprintf("storage: Fatal returned after %v", err))
	}
}

// markIfDamaged marks the store if an error shows damage, and returns the error to report. Any
// other error leaves the store unmarked, because it may be a bug that every node would meet alike.
func (h *failureHandler) markIfDamaged(err error) error {
	damage, ok := errors.AsType[*Damage](err)
	if !ok {
		if !pebble.IsCorruptionError(err) {
			return err
		}
		damage = &Damage{cause: "a table is corrupt", detail: err}
	}
	h.marking.Lock()
	defer h.marking.Unlock()
	if failed := h.dir.Write(DamageFile, damage.mark()); failed != nil {
		return fmt.Errorf("%s, and that could not be recorded: %w", damage.Error(), failed)
	}
	return damage
}

// corruptTable is called by the read, flush or compaction that met a corrupt table, before it goes on.
func (h *failureHandler) corruptTable(info pebble.DataCorruptionInfo) {
	fsys := h.dir.FS
	h.must(&Damage{cause: fsys.PathJoin(fsys.PathBase(fsys.PathDir(info.Path)), fsys.PathBase(info.Path)) + " is corrupt", detail: info.Details})
}

// backgroundError is told of a failed flush or compaction, which Pebble would retry for ever.
// Damage that no checksum showed, such as keys out of order, is reported only here.
func (h *failureHandler) backgroundError(err error) {
	if pebble.IsCorruptionError(err) {
		h.must(err)
	}
	h.logger.Error("storage background work failed", "error", err)
}

func (h *failureHandler) Infof(format string, args ...any) {
	h.logger.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (h *failureHandler) Errorf(format string, args ...any) {
	h.logger.Error("pebble", "message", fmt.Sprintf(format, args...))
}

func (h *failureHandler) Fatalf(format string, args ...any) {
	for _, arg := range args {
		if err, ok := arg.(error); ok && pebble.IsCorruptionError(err) {
			h.must(err)
		}
	}
	h.must(fmt.Errorf(format, args...))
}
