package storage

import (
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// compactionWrites is Pebble's name for the files that compactions write.
const compactionWrites vfs.DiskWriteCategory = "pebble-compaction"

// StopWaiting makes the writes that wait for room fail, so that the node can stop.
func (s *Store) StopWaiting() { s.space.waits.Store(false) }

// patientFS repeats what fails for want of space, for as long as again says so. A
// sync is never repeated, since one that fails may have dropped the data.
type patientFS struct {
	vfs.FS
	space *space
	again func() bool
}

// patient gives up ballast, and then waits. To the node that is a disk that hangs.
func (sp *space) patient() patientFS {
	return patientFS{sp.options.FS, sp, func() bool {
		if sp.release(0) {
			return true
		}
		time.Sleep(spaceInterval)
		return sp.waits.Load()
	}}
}

// impatient gives up ballast, and then fails.
func (sp *space) impatient() patientFS {
	return patientFS{sp.options.FS, sp, func() bool { return sp.release(0) }}
}

// forCompaction leaves half the ballast to the logs, and then fails, which frees what
// the compaction has written. Pebble starts it again at once, hence the pause.
func (sp *space) forCompaction() patientFS {
	return patientFS{sp.options.FS, sp, func() bool {
		if sp.release(ballastPieces / 2) {
			return true
		}
		time.Sleep(time.Second)
		return false
	}}
}

func (p patientFS) try(attempt func() error) error {
	for {
		if err := attempt(); err == nil || !vfs.IsNoSpaceError(err) || !p.again() {
			return err
		}
	}
}

func (p patientFS) open(attempt func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	if err := p.try(func() (err error) {
		file, err = attempt()
		return err
	}); err != nil {
		return nil, err
	}
	return &patientFile{file, p}, nil
}

func (p patientFS) Unwrap() vfs.FS { return p.FS }

func (p patientFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionWrites {
		p = p.space.forCompaction()
	}
	return p.open(func() (vfs.File, error) { return p.FS.Create(path, category) })
}

func (p patientFS) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return p.open(func() (vfs.File, error) { return p.FS.ReuseForWrite(old, path, category) })
}

func (p patientFS) Link(old, path string) error {
	return p.try(func() error { return p.FS.Link(old, path) })
}

func (p patientFS) Rename(old, path string) error {
	return p.try(func() error { return p.FS.Rename(old, path) })
}

func (p patientFS) MkdirAll(dir string, mode os.FileMode) error {
	return p.try(func() error { return p.FS.MkdirAll(dir, mode) })
}

type patientFile struct {
	vfs.File
	fsys patientFS
}

func (f *patientFile) Write(p []byte) (written int, err error) {
	err = f.fsys.try(func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

// Preallocate would let one log take all that is left.
func (f *patientFile) Preallocate(offset, length int64) error {
	if Room(f.fsys.space.room.Load()) != Ample {
		return nil
	}
	return f.File.Preallocate(offset, length)
}
