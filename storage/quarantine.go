package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
)

const (
	// causeFile is what DamageFile is called once the store has been set aside.
	causeFile = "CAUSE"
	// maxQuarantined bounds the damaged stores that one directory keeps.
	maxQuarantined = 3
)

// SetAside quarantines a store that is marked as damaged: it moves it into a subdirectory, which is a
// whole data directory of its own. What remains opens as a new store with the old one's MemberFile. It
// deletes nothing, and can be repeated after a crash.
func SetAside(options Options) (err error) {
	options = options.withDefaults()
	lock, err := lockDirectory(options.FS, options.Dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	fsys, dir := newSpace(options).FailingFS(), options.Dir
	if damage, err := markedDamage(fsys, dir, DamageFile); damage == nil {
		return errors.Join(fmt.Errorf("%s is not marked as damaged", dir), err)
	}
	label, err := ReadLabel(options)
	if err != nil {
		return err
	}
	format, err := readFormat(fsys, dir)
	if err != nil {
		return err
	}
	aside, err := placeInQuarantine(fsys, dir, label)
	if err != nil {
		return err
	}
	if err := errors.Join(fsys.MkdirAll(aside, 0o700), writeFormat(fsys, aside, format), files.Write(fsys, aside, labelFile, label)); err != nil {
		return err
	}
	for _, name := range []string{files.DataDir, files.LogsDir, integrity.MarkerFile} {
		if err := fsys.Rename(fsys.PathJoin(dir, name), fsys.PathJoin(aside, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The mark goes last: without it, whatever is left here would be opened.
	if err := errors.Join(files.SyncDirectory(fsys, aside), files.SyncDirectory(fsys, dir)); err != nil {
		return err
	}
	if err := fsys.Rename(fsys.PathJoin(dir, DamageFile), fsys.PathJoin(aside, causeFile)); err != nil {
		return err
	}
	return errors.Join(files.SyncDirectory(fsys, aside), files.SyncDirectory(fsys, dir))
}

func quarantineDir(fsys vfs.FS, dir string, i int) string {
	return fsys.PathJoin(dir, fmt.Sprint("damaged-", i+1))
}

// placeInQuarantine returns the first place that is free, or that a crash left half filled.
func placeInQuarantine(fsys vfs.FS, dir string, label []byte) (string, error) {
	moved := files.TreeBytes(fsys, fsys.PathJoin(dir, files.DataDir))+files.TreeBytes(fsys, fsys.PathJoin(dir, files.LogsDir)) == 0
	for i := range maxQuarantined {
		if damage, err := markedDamage(fsys, quarantineDir(fsys, dir, i), causeFile); damage == nil {
			return quarantineDir(fsys, dir, i), err
		}
		if theirs, _ := files.Read(fsys, quarantineDir(fsys, dir, i), labelFile); moved && bytes.Equal(theirs, label) {
			return quarantineDir(fsys, dir, i), nil
		}
	}
	return "", fmt.Errorf("%s holds %d stores that were set aside already; move them elsewhere, and check the disk", dir, maxQuarantined)
}

// Quarantined is a damaged store that has been set aside.
type Quarantined struct {
	Dir, Cause string
	Label      []byte
	SizeBytes  uint64
	// Keep is set if it may hold writes that no other store has.
	Keep bool
}

// ListQuarantined returns the quarantined stores in the data directory.
func (s *Store) ListQuarantined() (stores []Quarantined, err error) {
	fsys := s.options.FS
	for i := range maxQuarantined {
		dir := quarantineDir(fsys, s.options.Dir, i)
		damage, err := markedDamage(fsys, dir, causeFile)
		if err != nil {
			return nil, err
		} else if damage == nil {
			continue
		}
		label, err := files.Read(fsys, dir, labelFile)
		if err != nil {
			return nil, err
		}
		stores = append(stores, Quarantined{Dir: dir, Cause: damage.cause, Keep: damage.keep, Label: label, SizeBytes: files.TreeBytes(fsys, dir)})
	}
	return stores, nil
}

// DeleteQuarantined removes a quarantined store. Its engines go first, so that a crash leaves it
// listed.
func (s *Store) DeleteQuarantined(q Quarantined) error {
	fsys := s.options.FS
	if err := errors.Join(fsys.RemoveAll(fsys.PathJoin(q.Dir, files.DataDir)), fsys.RemoveAll(fsys.PathJoin(q.Dir, files.LogsDir)), files.SyncDirectory(fsys, q.Dir)); err != nil {
		return err
	}
	return fsys.RemoveAll(q.Dir)
}

// QuarantinedGone reports whether somebody has moved or deleted a quarantined store.
func (s *Store) QuarantinedGone(q Quarantined) bool {
	_, err := s.options.FS.Stat(q.Dir)
	return errors.Is(err, fs.ErrNotExist)
}
