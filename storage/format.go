package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

// A directory's format is the newest protocol whose entries and records it may hold. A new
// directory has the first. It is raised before the cluster begins to use a later protocol, so
// that a build which would misread the contents refuses to open them.

const (
	formatFile    = "FORMAT"
	formatPattern = "heatsink data directory, format %d\n"
	newFormatFile = formatFile + ".new"
	lockFile      = "LOCK"
)

// lockDirectory locks the directory, having checked that it is ours or empty. A
// directory that is refused is left as it was.
func lockDirectory(fsys vfs.FS, dir string) (io.Closer, error) {
	if err := fsys.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create data directory %s (%w); choose another with --data-dir", dir, err)
	}
	format, err := readFormat(fsys, dir)
	if err != nil {
		return nil, err
	}
	lock, err := fsys.Lock(fsys.PathJoin(dir, lockFile))
	if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
		return nil, fmt.Errorf("cannot write to data directory %s (%w); fix its permissions or choose another with --data-dir", dir, pathErr.Err)
	} else if err != nil {
		return nil, fmt.Errorf("data directory %s is locked by another kvd; stop that one or choose another with --data-dir", dir)
	}
	if format == 0 {
		if err := writeFormat(fsys, dir, version.First); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot write to data directory %s: %w", dir, err), lock.Close())
		}
	}
	return lock, nil
}

// readFormat returns 0 for an empty directory, and an error for one that this build cannot use.
func readFormat(fsys vfs.FS, dir string) (format version.Protocol, err error) {
	names, err := fsys.List(dir)
	if err != nil {
		return 0, fmt.Errorf("cannot read data directory %s (%w); choose another with --data-dir", dir, err)
	}
	foreign := fmt.Errorf("data directory %s holds files that are not Heatsink's; choose an empty one with --data-dir", dir)
	if !slices.Contains(names, formatFile) {
		for _, name := range names {
			if name != lockFile && name != newFormatFile && name != "lost+found" {
				return 0, foreign
			}
		}
		return 0, nil
	}
	file, err := fsys.Open(fsys.PathJoin(dir, formatFile))
	if err != nil {
		return 0, fmt.Errorf("cannot read data directory %s: %w", dir, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := fmt.Fscanf(file, formatPattern, &format); err != nil || format < version.First {
		return 0, foreign
	}
	if format > version.This.Newest {
		return 0, fmt.Errorf("data directory %s has format %d, but this kvd reads only up to %d; run a newer kvd", dir, format, version.This.Newest)
	}
	return format, nil
}

func writeFormat(fsys vfs.FS, dir string, format version.Protocol) error {
	if err := files.Write(fsys, dir, formatFile, fmt.Appendf(nil, formatPattern, format)); err != nil {
		return err
	}
	// The directory itself may be new. Its parent may be closed to us, but then
	// we did not create it.
	if err := files.SyncDirectory(fsys, fsys.PathDir(dir)); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// Format returns the format of the data directory.
func (s *Store) Format() version.Protocol {
	s.formatMu.Lock()
	defer s.formatMu.Unlock()
	return s.format
}

// RaiseFormat durably gives the data directory a format, unless it has a later one.
func (s *Store) RaiseFormat(format version.Protocol) error {
	s.formatMu.Lock()
	defer s.formatMu.Unlock()
	if format <= s.format {
		return nil
	}
	if err := writeFormat(s.space.FailingFS(), s.options.Dir, format); err != nil {
		return fmt.Errorf("mark data directory %s as format %d: %w", s.options.Dir, format, err)
	}
	s.format = format
	return nil
}
