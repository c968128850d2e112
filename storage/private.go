package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A data directory holds every tenant's values, so only its user may read it. Pebble leaves
// the modes of its files to the umask, and has no option for them.

const (
	privateFileMode fs.FileMode = 0o600
	privateDirMode  fs.FileMode = 0o700
	// lostAndFound is the file system's own directory, which is there if the data directory is a whole volume.
	lostAndFound = "lost+found"
)

// privateFS is the real file system. It closes each file to others before anything is written to it.
type privateFS struct{ vfs.FS }

// restrict sets the mode of a file that has just been created. It ignores a failure, since some
// file systems have no modes, and makePrivate has reported that at the start.
func restrict(path string, mode fs.FileMode, created error) error {
	if created == nil {
		_ = os.Chmod(path, mode)
	}
	return created
}

func (p privateFS) Unwrap() vfs.FS { return p.FS }

func (p privateFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := p.FS.Create(path, category)
	return file, restrict(path, privateFileMode, err)
}

func (p privateFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := p.FS.OpenReadWrite(path, category, options...)
	return file, restrict(path, privateFileMode, err)
}

func (p privateFS) Lock(path string) (io.Closer, error) {
	lock, err := p.FS.Lock(path)
	return lock, restrict(path, privateFileMode, err)
}

func (p privateFS) MkdirAll(dir string, _ fs.FileMode) error {
	return p.FS.MkdirAll(dir, privateDirMode)
}

// makePrivate closes a data directory, and all that is in it, to other users. It goes on
// after a failure, and returns the first.
func makePrivate(dir string) (first error) {
	// The walk follows no links, but the trailing separator resolves the directory's own.
	walked := filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Name() == lostAndFound:
			return fs.SkipDir
		case entry.IsDir():
			err = os.Chmod(path, privateDirMode)
		case entry.Type().IsRegular():
			err = os.Chmod(path, privateFileMode)
		}
		if first == nil {
			first = err
		}
		return nil
	})
	return errors.Join(first, walked)
}
