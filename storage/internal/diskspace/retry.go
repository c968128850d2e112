package diskspace

import (
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

// compactionWrites is Pebble's name for the files that compactions write.
const compactionWrites vfs.DiskWriteCategory = "pebble-compaction"

// retryFS repeats an operation that fails on a full disk, for as long as again returns true. It
// never repeats a sync, since one that fails may have dropped the data.
type retryFS struct {
	vfs.FS
	space *Monitor
	again func() bool
}

// WaitingFS returns a file system that gives up ballast when the disk is full, and then waits for
// space. To the node, that looks like a disk that hangs.
func (m *Monitor) WaitingFS() vfs.FS {
	return retryFS{m.config.Dir.FS, m, func() bool {
		if m.release(0) {
			return true
		}
		time.Sleep(measureInterval)
		return m.waits.Load()
	}}
}

// FailingDir returns the directory on a file system that gives up ballast when the disk is full, and then fails.
func (m *Monitor) FailingDir() files.Dir {
	return files.Dir{FS: retryFS{m.config.Dir.FS, m, func() bool { return m.release(0) }}, Path: m.config.Dir.Path}
}

// forCompaction returns a file system that leaves half the ballast for the logs, and then fails. That
// frees what the compaction has written. It pauses first, because Pebble retries the compaction at once.
func (m *Monitor) forCompaction() retryFS {
	return retryFS{m.config.Dir.FS, m, func() bool {
		if m.release(BallastPieces / 2) {
			return true
		}
		time.Sleep(time.Second)
		return false
	}}
}

func (r retryFS) try(attempt func() error) error {
	for {
		if err := attempt(); err == nil || !vfs.IsNoSpaceError(err) || !r.again() {
			return err
		}
	}
}

func (r retryFS) open(attempt func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	if err := r.try(func() (err error) {
		file, err = attempt()
		return err
	}); err != nil {
		return nil, err
	}
	return &retryFile{file, r}, nil
}

func (r retryFS) Unwrap() vfs.FS { return r.FS }

func (r retryFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionWrites {
		r = r.space.forCompaction()
	}
	return r.open(func() (vfs.File, error) { return r.FS.Create(path, category) })
}

func (r retryFS) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return r.open(func() (vfs.File, error) { return r.FS.ReuseForWrite(old, path, category) })
}

func (r retryFS) Link(old, path string) error {
	return r.try(func() error { return r.FS.Link(old, path) })
}

func (r retryFS) Rename(old, path string) error {
	return r.try(func() error { return r.FS.Rename(old, path) })
}

func (r retryFS) MkdirAll(dir string, mode os.FileMode) error {
	return r.try(func() error { return r.FS.MkdirAll(dir, mode) })
}

type retryFile struct {
	vfs.File
	fsys retryFS
}

func (f *retryFile) Write(p []byte) (written int, err error) {
	err = f.fsys.try(func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

// Preallocate does nothing on a disk that is nearly full, where one log could take all that is left.
func (f *retryFile) Preallocate(offset, length int64) error {
	if f.fsys.space.Room() != Ample {
		return nil
	}
	return f.File.Preallocate(offset, length)
}
