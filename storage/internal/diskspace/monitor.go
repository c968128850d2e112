// Package diskspace keeps a full disk from killing a store. It measures the free space and holds some
// back, and leaves it to its caller to refuse data.
//
// Pebble needs free space even to delete, and dies if a write to its log fails. So there are three
// lines of defence. While less than a reserve is free the store is Full, and its users add no data. If
// something else takes that reserve, ballast files are deleted one by one. Once those are gone too,
// writes wait for disk space (retry.go).
package diskspace

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

const (
	measureInterval = 100 * time.Millisecond
	ballastDir      = "ballast"
	// BallastPieces is how many files the ballast has.
	BallastPieces = 8
)

// Room is how much space a store has.
type Room int32

const (
	// Ample leaves room for a snapshot as well.
	Ample Room = iota
	// tight is close to full: data may be added, but no snapshot.
	tight
	// Full means that no data may be added.
	Full
)

// roomFor leaves Full only with a margin, so that the state does not flap.
func roomFor(freeBytes, reserveBytes int64, last Room) Room {
	switch {
	case freeBytes < reserveBytes, last == Full && freeBytes < reserveBytes+reserveBytes/4:
		return Full
	case freeBytes < reserveBytes+reserveBytes/2:
		return tight
	}
	return Ample
}

// Usage describes the file system that holds the data directory, as far as
// Config.MaxBytes lets the store use it.
type Usage struct {
	TotalBytes, FreeBytes uint64
}

// Config says which directory a Monitor watches.
type Config struct {
	Dir files.Dir
	// MaxBytes, if set, is taken for the size of the disk.
	MaxBytes int64
	// MemtableBytes sizes the reserve and the ballast.
	MemtableBytes int64
	Logger        *slog.Logger
}

// Monitor watches the free space and keeps the ballast. It is safe for concurrent use.
type Monitor struct {
	config Config

	room         atomic.Int32
	reserveBytes atomic.Int64
	// waits is set while writes may wait for room.
	waits atomic.Bool

	mu     sync.Mutex
	pieces int // of ballast, numbered from 0
}

// NewMonitor finds the ballast that the last run left. It measures nothing yet.
func NewMonitor(config Config) *Monitor {
	m := &Monitor{config: config}
	for ; m.pieces < BallastPieces; m.pieces++ {
		if _, err := config.Dir.FS.Stat(m.piecePath(m.pieces)); err != nil {
			break
		}
	}
	return m
}

// Room returns the result of the last measurement.
func (m *Monitor) Room() Room { return Room(m.room.Load()) }

// ReserveBytes returns the free space below which the store is Full.
func (m *Monitor) ReserveBytes() uint64 { return uint64(m.reserveBytes.Load()) }

// SetWaiting says whether writes to a WaitingFS wait for disk space, or fail. A node that is
// stopping turns waiting off.
func (m *Monitor) SetWaiting(waits bool) { m.waits.Store(waits) }

func (m *Monitor) piecePath(i int) string {
	return m.config.Dir.Sub(ballastDir).Join(fmt.Sprint(i))
}

// pieceBytes makes the ballast enough to flush both engines' memtables.
func (m *Monitor) pieceBytes() int64 { return 2 * m.config.MemtableBytes / BallastPieces }

// Usage measures the file system.
func (m *Monitor) Usage() (Usage, error) {
	measured, err := m.config.Dir.FS.GetDiskUsage(m.config.Dir.Path)
	usage := Usage{TotalBytes: measured.TotalBytes, FreeBytes: measured.AvailBytes}
	if limit := uint64(m.config.MaxBytes); limit > 0 && err == nil {
		usage.TotalBytes = min(usage.TotalBytes, limit)
		usage.FreeBytes = min(usage.FreeBytes, limit-min(limit, m.config.Dir.Bytes()))
	}
	return usage, err
}

// Watch measures until the context ends.
func (m *Monitor) Watch(ctx context.Context) {
	for syncx.Sleep(ctx, measureInterval) {
		m.Measure()
	}
}

// Measure updates Room. It counts missing ballast as used space, and puts the ballast back once there
// is room. A file system that cannot be measured is never full.
func (m *Monitor) Measure() {
	usage, err := m.Usage()
	if err != nil || usage.TotalBytes == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	reserve := max(4*m.config.MemtableBytes, int64(min(usage.TotalBytes/100, 1<<30)))
	last := Room(m.room.Load())
	room := roomFor(int64(usage.FreeBytes)-int64(BallastPieces-m.pieces)*m.pieceBytes(), reserve, last)
	m.reserveBytes.Store(reserve)
	m.room.Store(int32(room))
	if room == Full && last != Full {
		m.config.Logger.Warn("the disk is nearly full, so writes that add data are refused", "free", humanize.IBytes(usage.FreeBytes), "reserve", humanize.IBytes(uint64(reserve)))
	} else if room != Full && last == Full {
		m.config.Logger.Info("the disk has room again", "free", humanize.IBytes(usage.FreeBytes))
	}
	for room != Full && m.pieces < BallastPieces && m.addPiece() == nil { // after a failure, the next measurement tries again
		m.pieces++
	}
}

func (m *Monitor) addPiece() error {
	fsys, path := m.config.Dir.FS, m.piecePath(m.pieces)
	if err := fsys.MkdirAll(fsys.PathDir(path), 0o700); err != nil {
		return err
	}
	file, err := fsys.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	allocated := file.Preallocate(0, m.pieceBytes())
	if errors.Is(allocated, errors.ErrUnsupported) {
		allocated = nil // nothing can be held back on such a file system
	}
	_, sized := file.WriteAt([]byte{0}, m.pieceBytes()-1)
	if err := errors.Join(allocated, sized, file.Close()); err != nil {
		return errors.Join(err, fsys.Remove(path))
	}
	return nil
}

// release gives up one piece of ballast, unless no more than keep are left.
func (m *Monitor) release(keep int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pieces <= keep {
		return false
	}
	m.pieces--
	err := m.config.Dir.FS.Remove(m.piecePath(m.pieces))
	m.config.Logger.Warn("the disk has no space left, so a piece of ballast was given up", "left", m.pieces, "error", err)
	return true
}
