package storage

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// Pebble needs free space even to delete, and dies if a log write fails. So there are
// three lines of defence. While less than a reserve is free the store is Full, and its
// users add no data. If something else takes that reserve, a ballast is given up piece
// by piece. Once that is gone too, writes wait for room (see patient.go).

const (
	spaceInterval = 100 * time.Millisecond
	ballastDir    = "ballast"
	ballastPieces = 8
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

// DiskUsage describes the file system that holds the data directory, as far as
// Options.MaxDiskBytes lets the store use it.
type DiskUsage struct {
	TotalBytes, FreeBytes uint64
}

// Disk measures the file system.
func (s *Store) Disk() (DiskUsage, error) { return s.space.usage() }

// Room returns the latest finding. It costs next to nothing.
func (s *Store) Room() Room { return Room(s.space.room.Load()) }

// ReserveBytes returns the free space below which the store is Full.
func (s *Store) ReserveBytes() uint64 { return uint64(s.space.reserveBytes.Load()) }

// space keeps watch on the free space, and keeps the ballast.
type space struct {
	options       Options
	memtableBytes int64

	room         atomic.Int32
	reserveBytes atomic.Int64
	// waits is set while writes may wait for room.
	waits atomic.Bool

	mu     sync.Mutex
	pieces int // of ballast, numbered from 0
}

func newSpace(options Options) *space {
	sp := &space{options: options, memtableBytes: int64(memtableBytes(options, dataMemtableShare))}
	for ; sp.pieces < ballastPieces; sp.pieces++ {
		if _, err := options.FS.Stat(sp.piecePath(sp.pieces)); err != nil {
			break
		}
	}
	return sp
}

func (sp *space) piecePath(i int) string {
	return sp.options.FS.PathJoin(sp.options.Dir, ballastDir, fmt.Sprint(i))
}

// pieceBytes makes the ballast enough to flush both engines' memtables.
func (sp *space) pieceBytes() int64 { return 2 * sp.memtableBytes / ballastPieces }

func (sp *space) usage() (DiskUsage, error) {
	measured, err := sp.options.FS.GetDiskUsage(sp.options.Dir)
	usage := DiskUsage{TotalBytes: measured.TotalBytes, FreeBytes: measured.AvailBytes}
	if limit := uint64(sp.options.MaxDiskBytes); limit > 0 && err == nil {
		usage.TotalBytes = min(usage.TotalBytes, limit)
		usage.FreeBytes = min(usage.FreeBytes, limit-min(limit, treeBytes(sp.options.FS, sp.options.Dir)))
	}
	return usage, err
}

func (sp *space) watch(ctx context.Context) {
	for syncx.Sleep(ctx, spaceInterval) {
		sp.measure()
	}
}

// measure counts the ballast that is missing as taken, and puts it back once there
// is room. A file system that cannot be measured is never full.
func (sp *space) measure() {
	usage, err := sp.usage()
	if err != nil || usage.TotalBytes == 0 {
		return
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	reserve := max(4*sp.memtableBytes, int64(min(usage.TotalBytes/100, 1<<30)))
	last := Room(sp.room.Load())
	room := roomFor(int64(usage.FreeBytes)-int64(ballastPieces-sp.pieces)*sp.pieceBytes(), reserve, last)
	sp.reserveBytes.Store(reserve)
	sp.room.Store(int32(room))
	if room == Full && last != Full {
		sp.options.Logger.Warn("the disk is nearly full, so writes that add data are refused", "free", humanize.IBytes(usage.FreeBytes), "reserve", humanize.IBytes(uint64(reserve)))
	} else if room != Full && last == Full {
		sp.options.Logger.Info("the disk has room again", "free", humanize.IBytes(usage.FreeBytes))
	}
	for room != Full && sp.pieces < ballastPieces && sp.addPiece() == nil { // or else next time
		sp.pieces++
	}
}

func (sp *space) addPiece() error {
	fsys, path := sp.options.FS, sp.piecePath(sp.pieces)
	if err := fsys.MkdirAll(fsys.PathDir(path), 0o700); err != nil {
		return err
	}
	file, err := fsys.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	allocated := file.Preallocate(0, sp.pieceBytes())
	if errors.Is(allocated, errors.ErrUnsupported) {
		allocated = nil // nothing can be held back on such a file system
	}
	_, sized := file.WriteAt([]byte{0}, sp.pieceBytes()-1)
	if err := errors.Join(allocated, sized, file.Close()); err != nil {
		return errors.Join(err, fsys.Remove(path))
	}
	return nil
}

// release gives up one piece of ballast, unless no more than keep are left.
func (sp *space) release(keep int) bool {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sp.pieces <= keep {
		return false
	}
	sp.pieces--
	err := sp.options.FS.Remove(sp.piecePath(sp.pieces))
	sp.options.Logger.Warn("the disk has no space left, so a piece of ballast was given up", "left", sp.pieces, "error", err)
	return true
}
