package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// formatVersion rises with any change to what is stored that an older kvd would
// misread. A new version comes with a migration from each earlier one.
const formatVersion = 1

const (
	formatFile    = "FORMAT"
	formatPattern = "heatsink data directory, format %d\n"
	newFormatFile = formatFile + ".new"
	lockFile      = "LOCK"
)

// claimDirectory locks the directory, having checked that it is ours or empty. A
// directory that is refused is left as it was.
func claimDirectory(fsys vfs.FS, dir string) (io.Closer, error) {
	if err := fsys.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create data directory %s (%w); choose another with --data-dir", dir, err)
	}
	marked, err := checkFormat(fsys, dir)
	if err != nil {
		return nil, err
	}
	lock, err := fsys.Lock(fsys.PathJoin(dir, lockFile))
	if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
		return nil, fmt.Errorf("cannot write to data directory %s (%w); fix its permissions or choose another with --data-dir", dir, pathErr.Err)
	} else if err != nil {
		return nil, fmt.Errorf("data directory %s is locked by another kvd; stop that one or choose another with --data-dir", dir)
	}
	if !marked {
		if err := writeFormat(fsys, dir); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot write to data directory %s: %w", dir, err), lock.Close())
		}
	}
	return lock, nil
}

func checkFormat(fsys vfs.FS, dir string) (marked bool, err error) {
	names, err := fsys.List(dir)
	if err != nil {
		return false, fmt.Errorf("cannot read data directory %s (%w); choose another with --data-dir", dir, err)
	}
	foreign := fmt.Errorf("data directory %s holds files that are not Heatsink's; choose an empty one with --data-dir", dir)
	if !slices.Contains(names, formatFile) {
		for _, name := range names {
			if name != lockFile && name != newFormatFile && name != "lost+found" {
				return false, foreign
			}
		}
		return false, nil
	}
	file, err := fsys.Open(fsys.PathJoin(dir, formatFile))
	if err != nil {
		return false, fmt.Errorf("cannot read data directory %s: %w", dir, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	var version int
	if _, err := fmt.Fscanf(file, formatPattern, &version); err != nil || version < 1 {
		return false, foreign
	}
	if version > formatVersion {
		return false, fmt.Errorf("data directory %s has format %d, but this kvd reads only up to %d; run a newer kvd", dir, version, formatVersion)
	}
	return true, nil
}

func writeFormat(fsys vfs.FS, dir string) error {
	if err := writeFile(fsys, dir, formatFile, fmt.Appendf(nil, formatPattern, formatVersion)); err != nil {
		return err
	}
	// The directory itself may be new. Its parent may be closed to us, but then
	// we did not create it.
	if err := syncDirectory(fsys, fsys.PathDir(dir)); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}
