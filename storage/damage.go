package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

// All replicas share the engines' files, and one of those can hold votes, tombstones
// and records of any of them. So damage anywhere condemns the whole store. It is
// marked on disk, and Open refuses the store for as long as the mark is there.

// DamageFile marks a store as damaged, and holds the cause.
const DamageFile = "DAMAGED"

// Damage says that the store does not hold what was written to it. Open returns it,
// and Options.Fatal is given it, only once the store is marked.
type Damage struct {
	// cause names a file within the data directory, and never a key.
	cause  string
	detail error
	// keep is set if the store may hold writes that no other has.
	keep bool
}

// keepMark ends the cause in the file of a store that is to be kept.
const keepMark = "\nThis store may hold writes that the cluster has lost, so only an operator deletes it."

func (d *Damage) Error() string {
	if d.detail == nil {
		return d.cause
	}
	return fmt.Sprintf("%s (%v)", d.cause, d.detail)
}

func (d *Damage) mark() []byte {
	if d.keep {
		return []byte(d.cause + keepMark + "\n")
	}
	return []byte(d.cause + "\n")
}

// GiveUp treats a store as damaged although its files are sound, and does not return. With keep, the
// store is marked as one that may hold writes which no other store has.
func (s *Store) GiveUp(cause string, keep bool) { s.must(&Damage{cause: cause, keep: keep}) }

// condemn marks the store if an error shows it to be damaged, and returns the error
// to report. Other errors may be a bug, which every node would meet alike.
func (s *Store) condemn(err error) error {
	var damage *Damage
	if !errors.As(err, &damage) {
		if !pebble.IsCorruptionError(err) {
			return err
		}
		damage = &Damage{cause: "a table is corrupt", detail: err}
	}
	s.condemning.Lock()
	defer s.condemning.Unlock()
	if failed := files.Write(s.space.FailingFS(), s.options.Dir, DamageFile, damage.mark()); failed != nil {
		return fmt.Errorf("%s, and that could not be recorded: %w", damage.Error(), failed)
	}
	return damage
}

// damagedTable is called by Pebble, from whichever read, flush or compaction met the
// damage, before that goes on.
func (s *Store) damagedTable(info pebble.DataCorruptionInfo) {
	fsys := s.options.FS
	s.must(&Damage{cause: fsys.PathJoin(fsys.PathBase(fsys.PathDir(info.Path)), fsys.PathBase(info.Path)) + " is corrupt", detail: info.Details})
}

// whyNotOpened tells damage from a system that refuses. Pebble does not mark all
// damage that it finds on opening, such as a table that is missing or cut short.
func whyNotOpened(engine string, err error) error {
	if errors.As(err, new(syscall.Errno)) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return &Damage{cause: "the files in " + engine + "/ are corrupt or incomplete", detail: err}
}

func markedDamage(fsys vfs.FS, dir, mark string) (*Damage, error) {
	cause, err := files.Read(fsys, dir, mark)
	if cause == nil {
		return nil, err
	}
	text, keep := strings.CutSuffix(strings.TrimSpace(string(cause)), keepMark)
	return &Damage{cause: text, keep: keep}, nil
}
