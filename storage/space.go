package storage

import "github.com/heatsink-kv/heatsink/storage/internal/diskspace"

// These are the values of Room that its callers tell apart.
const (
	// Ample means that there is room for a snapshot as well as for writes.
	Ample = diskspace.Ample
	// Full means that no data may be added.
	Full = diskspace.Full
)

func newSpace(options Options) *diskspace.Monitor {
	return diskspace.NewMonitor(diskspace.Config{
		FS: options.FS, Dir: options.Dir, MaxBytes: options.MaxDiskBytes, Logger: options.Logger,
		MemtableBytes: int64(memtableBytes(options, dataMemtableShare)),
	})
}

// Disk measures the file system, as far as Options.MaxDiskBytes lets the store use it.
func (s *Store) Disk() (diskspace.Usage, error) { return s.space.Usage() }

// Room says how much space the store had when it was last measured. It costs next to nothing.
func (s *Store) Room() diskspace.Room { return s.space.Room() }

// ReserveBytes returns the free space below which the store is Full.
func (s *Store) ReserveBytes() uint64 { return s.space.ReserveBytes() }

// StopWaiting makes the writes that wait for disk space fail, so that the node can stop.
func (s *Store) StopWaiting() { s.space.SetWaiting(false) }
