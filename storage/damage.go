package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// All replicas share the engines' files, and one of those can hold votes, tombstones
// and records of any of them. So damage anywhere condemns the whole store. It is
// marked on disk, and Open refuses the store for as long as the mark is there.

const (
	// DamageFile marks a store as damaged, and holds the cause.
	DamageFile = "DAMAGED"
	// causeFile is that mark, once the store has been set aside.
	causeFile = "CAUSE"
	// maxWrecks bounds the damaged stores that one directory keeps.
	maxWrecks = 3
)

// Damage says that the store does not hold what was written to it. Open returns it,
// and Options.Fatal is given it, only once the store is marked.
type Damage struct {
	// Cause names a file within the data directory, and never a key.
	Cause  string
	detail error
}

func (d *Damage) Error() string {
	if d.detail == nil {
		return d.Cause
	}
	return fmt.Sprintf("%s (%v)", d.Cause, d.detail)
}

// condemn marks the store if an error shows it to be damaged, and returns the error
// to report. Other errors may be a bug, which every node would meet alike.
func (s *Store) condemn(err error) error {
	var damage *Damage
	if !errors.As(err, &damage) {
		if !pebble.IsCorruptionError(err) {
			return err
		}
		damage = &Damage{Cause: "a table is corrupt", detail: err}
	}
	s.condemning.Lock()
	defer s.condemning.Unlock()
	if failed := writeFile(s.space.impatient(), s.options.Dir, DamageFile, []byte(damage.Cause+"\n")); failed != nil {
		return fmt.Errorf("%s, and that could not be recorded: %w", damage.Error(), failed)
	}
	return damage
}

// damagedTable is called by Pebble, from whichever read, flush or compaction met the
// damage, before that goes on.
func (s *Store) damagedTable(info pebble.DataCorruptionInfo) {
	fsys := s.options.FS
	s.must(&Damage{Cause: fsys.PathJoin(fsys.PathBase(fsys.PathDir(info.Path)), fsys.PathBase(info.Path)) + " is corrupt", detail: info.Details})
}

// whyNotOpened tells damage from a system that refuses. Pebble does not mark all
// damage that it finds on opening, such as a table that is missing or cut short.
func whyNotOpened(engine string, err error) error {
	if errors.As(err, new(syscall.Errno)) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return &Damage{Cause: "the files in " + engine + "/ are corrupt or incomplete", detail: err}
}

func markedDamage(fsys vfs.FS, dir, mark string) (*Damage, error) {
	cause, err := readFile(fsys, dir, mark)
	if cause == nil {
		return nil, err
	}
	return &Damage{Cause: strings.TrimSpace(string(cause))}, nil
}

// SetAside moves a store that is marked as damaged into a subdirectory, which is a
// whole data directory of its own. What remains opens as a new store with the old
// one's Label. It deletes nothing, and can be repeated after a crash.
func SetAside(options Options) (err error) {
	options = options.withDefaults()
	lock, err := claimDirectory(options.FS, options.Dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	fsys, dir := newSpace(options).impatient(), options.Dir
	if damage, err := markedDamage(fsys, dir, DamageFile); damage == nil {
		return errors.Join(fmt.Errorf("%s is not marked as damaged", dir), err)
	}
	label, err := ReadLabel(options)
	if err != nil {
		return err
	}
	aside, err := placeForWreck(fsys, dir, label)
	if err != nil {
		return err
	}
	if err := errors.Join(fsys.MkdirAll(aside, 0o700), writeFormat(fsys, aside), writeFile(fsys, aside, labelFile, label)); err != nil {
		return err
	}
	for _, name := range []string{dataDir, logsDir, witnessFile} {
		if err := fsys.Rename(fsys.PathJoin(dir, name), fsys.PathJoin(aside, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The mark goes last: without it, whatever is left here would be opened.
	if err := errors.Join(syncDirectory(fsys, aside), syncDirectory(fsys, dir)); err != nil {
		return err
	}
	if err := fsys.Rename(fsys.PathJoin(dir, DamageFile), fsys.PathJoin(aside, causeFile)); err != nil {
		return err
	}
	return errors.Join(syncDirectory(fsys, aside), syncDirectory(fsys, dir))
}

func wreckDir(fsys vfs.FS, dir string, i int) string {
	return fsys.PathJoin(dir, fmt.Sprint("damaged-", i+1))
}

// placeForWreck returns the first place that is free, or that a crash left half filled.
func placeForWreck(fsys vfs.FS, dir string, label []byte) (string, error) {
	moved := treeBytes(fsys, fsys.PathJoin(dir, dataDir))+treeBytes(fsys, fsys.PathJoin(dir, logsDir)) == 0
	for i := range maxWrecks {
		if damage, err := markedDamage(fsys, wreckDir(fsys, dir, i), causeFile); damage == nil {
			return wreckDir(fsys, dir, i), err
		}
		if theirs, _ := readFile(fsys, wreckDir(fsys, dir, i), labelFile); moved && bytes.Equal(theirs, label) {
			return wreckDir(fsys, dir, i), nil
		}
	}
	return "", fmt.Errorf("%s holds %d damaged stores already; replace the disk", dir, maxWrecks)
}

// Wreck is a damaged store that has been set aside.
type Wreck struct {
	Dir, Cause string
	Label      []byte
	SizeBytes  uint64
}

// Wrecks returns those in the data directory.
func (s *Store) Wrecks() (wrecks []Wreck, err error) {
	fsys := s.options.FS
	for i := range maxWrecks {
		dir := wreckDir(fsys, s.options.Dir, i)
		damage, err := markedDamage(fsys, dir, causeFile)
		if err != nil {
			return nil, err
		} else if damage == nil {
			continue
		}
		label, err := readFile(fsys, dir, labelFile)
		if err != nil {
			return nil, err
		}
		wrecks = append(wrecks, Wreck{Dir: dir, Cause: damage.Cause, Label: label, SizeBytes: treeBytes(fsys, dir)})
	}
	return wrecks, nil
}

// Delete removes a wreck. The engines go first, so that a crash leaves it listed.
func (s *Store) Delete(w Wreck) error {
	fsys := s.options.FS
	if err := errors.Join(fsys.RemoveAll(fsys.PathJoin(w.Dir, dataDir)), fsys.RemoveAll(fsys.PathJoin(w.Dir, logsDir)), syncDirectory(fsys, w.Dir)); err != nil {
		return err
	}
	return fsys.RemoveAll(w.Dir)
}
