package storage

import (
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/storage/internal/diskspace"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
)

// A sync that makes a file longer has to write the file system's metadata as well as the data, which
// about doubles its cost. Pebble avoids that by writing over old logs, but a node with a moderate load
// seldom has one that is long enough. So the store writes zeros ahead of the raft logs' write-ahead
// log, and the syncs that follow only overwrite them. Pebble takes zeros for the end of a log.

const (
	paddingBytes = 256 << 10
	// Padding writes every byte twice. That pays only for a log that is synced often, and in small pieces.
	minSyncsToPad   = 64
	maxBytesPerSync = 16 << 10
)

var zeros [paddingBytes]byte

// paddingFS pads the write-ahead logs of the raft logs' engine.
type paddingFS struct {
	vfs.FS
	space *diskspace.Monitor
}

func (p paddingFS) Unwrap() vfs.FS { return p.FS }

func (p paddingFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := p.FS.Create(path, category)
	return p.wrap(path, file), err
}

func (p paddingFS) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := p.FS.ReuseForWrite(old, path, category)
	return p.wrap(path, file), err
}

func (p paddingFS) wrap(path string, file vfs.File) vfs.File {
	if file == nil || !integrity.IsWAL(p.PathBase(path)) || p.PathBase(p.PathDir(path)) != files.LogsDir {
		return file
	}
	info, err := file.Stat()
	if err != nil { // the log works without padding
		return file
	}
	return &paddedFile{File: file, space: p.space, sizeBytes: info.Size()}
}

// paddedFile relies on Pebble to write it from the start, and from one goroutine at a time.
type paddedFile struct {
	vfs.File
	space *diskspace.Monitor
	// writtenBytes is how much Pebble has written. The file may be longer.
	writtenBytes, sizeBytes int64
	// syncedBytes is how much Pebble had written by the last sync.
	syncs, syncedBytes int64
}

func (f *paddedFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.writtenBytes += int64(n)
	return n, err
}

// SyncData adds padding if this sync has to make the file longer anyway.
func (f *paddedFile) SyncData() error {
	small := f.writtenBytes-f.syncedBytes <= maxBytesPerSync
	f.syncs, f.syncedBytes = f.syncs+1, f.writtenBytes
	if f.writtenBytes > f.sizeBytes && f.syncs >= minSyncsToPad && small && f.space.Room() == Ample {
		n, _ := f.WriteAt(zeros[:], f.writtenBytes) // a failure only makes the next syncs slower
		f.sizeBytes = f.writtenBytes + int64(n)
	}
	return f.File.SyncData()
}
