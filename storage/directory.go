package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/storage/internal/diskspace"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

const (
	formatFile    = "FORMAT"
	formatPattern = "heatsink data directory, format %d\n"
	lockFile      = "LOCK"
)

// These side files lie in the data directory beside Pebble's, and the node decides what they hold.
// They can be read even if Pebble no longer opens, and they stay when a store is quarantined.
const (
	// MemberFile says which member of which cluster the directory belongs to.
	MemberFile = "MEMBER"
	// ClockFile holds the cluster's time as the node last knew it.
	ClockFile = "CLOCK"
	// PeersFile holds how far the node has seen each peer's disk get.
	PeersFile = "PEERS"
)

// Directory is a locked data directory, without its Pebble instances: its format, its side files and
// its quarantined stores. Writes to it fail when the disk is full. It is safe for concurrent use.
type Directory struct {
	files.Dir
	lock io.Closer

	mu     sync.Mutex
	format version.Protocol
}

// lockDirectory locks a directory that is Heatsink's or empty. It leaves any other as it was.
func lockDirectory(space *diskspace.Monitor) (*Directory, error) {
	dir := space.FailingDir()
	if err := dir.FS.MkdirAll(dir.Path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create data directory %s (%w); choose another with --data-dir", dir.Path, err)
	}
	if _, err := readFormat(dir); err != nil {
		return nil, err
	}
	lock, err := dir.FS.Lock(dir.Join(lockFile))
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot write to data directory %s (%w); fix its permissions or choose another with --data-dir", dir.Path, pathErr.Err)
	} else if err != nil {
		return nil, fmt.Errorf("data directory %s is locked by another kvd; stop that one or choose another with --data-dir", dir.Path)
	}
	d := &Directory{Dir: dir, lock: lock}
	if d.format, err = readFormat(dir); err == nil { // the last holder of the lock may have raised it meanwhile
		err = d.RaiseFormat(version.First)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write to data directory %s: %w", dir.Path, err), lock.Close())
	}
	return d, nil
}

// readFormat returns 0 for an empty directory, and an error for one that this build cannot use.
func readFormat(dir files.Dir) (format version.Protocol, err error) {
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return 0, fmt.Errorf("cannot read data directory %s (%w); choose another with --data-dir", dir.Path, err)
	}
	if !slices.ContainsFunc(names, func(name string) bool { return name != lockFile && name != formatFile+".new" && name != lostAndFound }) {
		return 0, nil
	}
	content, err := dir.Read(formatFile)
	if err != nil {
		return 0, fmt.Errorf("cannot read data directory %s: %w", dir.Path, err)
	}
	if _, err := fmt.Sscanf(string(content), formatPattern, &format); err != nil || format < version.First {
		return 0, fmt.Errorf("data directory %s holds files that are not Heatsink's; choose an empty one with --data-dir", dir.Path)
	}
	if format > version.This.Newest {
		return 0, fmt.Errorf("data directory %s has format %d, but this kvd reads only up to %d; run a newer kvd", dir.Path, format, version.This.Newest)
	}
	return format, nil
}

func writeFormat(dir files.Dir, format version.Protocol) error {
	if err := dir.Write(formatFile, fmt.Appendf(nil, formatPattern, format)); err != nil {
		return err
	}
	// The directory itself may be new, so its parent is synced too. If we may not read the parent,
	// then we did not create the directory.
	if err := (files.Dir{FS: dir.FS, Path: dir.FS.PathDir(dir.Path)}).Sync(); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// Format returns the newest protocol whose entries and records the directory may hold. A new
// directory has the first protocol.
func (d *Directory) Format() version.Protocol {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.format
}

// RaiseFormat durably gives the directory a format, unless it has a later one. A node does this before
// the cluster begins to use a protocol, so that a build which would misread the contents refuses them.
func (d *Directory) RaiseFormat(format version.Protocol) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if format <= d.format {
		return nil
	}
	if err := writeFormat(d.Dir, format); err != nil {
		return fmt.Errorf("mark data directory %s as format %d: %w", d.Path, format, err)
	}
	d.format = format
	return nil
}

// ReadLabel returns the MemberFile of a directory that need not be open, or nil.
func ReadLabel(options Options) ([]byte, error) { return options.withDefaults().dir().Read(MemberFile) }
