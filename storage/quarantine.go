package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
)

const (
	// causeFile is the name that DamageFile has in a quarantined store.
	causeFile = "CAUSE"
	// maxQuarantined bounds the damaged stores that one directory keeps.
	maxQuarantined = 3
)

// Quarantine moves a store that is marked as damaged into a subdirectory, which is then a whole data
// directory of its own. What remains opens as a new store that has the old one's side files.
// Quarantine deletes nothing, and can be repeated after a crash.
func Quarantine(options Options) (err error) {
	d, err := lockDirectory(options.withDefaults().newSpace())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.lock.Close()) }()
	if damage, err := markedDamage(d.Dir, DamageFile); damage == nil {
		return errors.Join(fmt.Errorf("%s is not marked as damaged", d.Path), err)
	}
	label, err := d.Read(MemberFile)
	if err != nil {
		return err
	}
	aside, err := d.placeInQuarantine(label)
	if err != nil {
		return err
	}
	if err := errors.Join(d.FS.MkdirAll(aside.Path, 0o700), writeFormat(aside, d.format), aside.Write(MemberFile, label)); err != nil {
		return err
	}
	for _, name := range []string{files.DataDir, files.LogsDir, integrity.MarkerFile} {
		if err := d.FS.Rename(d.Join(name), aside.Join(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The mark moves last, because without it the next start would open whatever is left here.
	if err := errors.Join(aside.Sync(), d.Sync()); err != nil {
		return err
	}
	if err := d.FS.Rename(d.Join(DamageFile), aside.Join(causeFile)); err != nil {
		return err
	}
	return errors.Join(aside.Sync(), d.Sync())
}

func (d *Directory) quarantineDir(i int) files.Dir { return d.Sub(fmt.Sprint("damaged-", i+1)) }

// placeInQuarantine returns the first subdirectory that is free, or that a crash left half filled.
func (d *Directory) placeInQuarantine(label []byte) (files.Dir, error) {
	moved := d.Sub(files.DataDir).Bytes()+d.Sub(files.LogsDir).Bytes() == 0
	for i := range maxQuarantined {
		place := d.quarantineDir(i)
		if damage, err := markedDamage(place, causeFile); damage == nil {
			return place, err
		}
		if theirs, _ := place.Read(MemberFile); moved && bytes.Equal(theirs, label) {
			return place, nil
		}
	}
	return files.Dir{}, fmt.Errorf("%s holds %d stores that were set aside already; move them elsewhere, and check the disk", d.Path, maxQuarantined)
}

// Quarantined is a damaged store that has been moved out of the way.
type Quarantined struct {
	Dir   files.Dir
	Cause string
	// Label is the content of its MemberFile.
	Label     []byte
	SizeBytes uint64
	// Keep is set if it may hold writes that no other store has.
	Keep bool
}

// ListQuarantined returns the quarantined stores in the directory.
func (d *Directory) ListQuarantined() (stores []Quarantined, err error) {
	for i := range maxQuarantined {
		dir := d.quarantineDir(i)
		damage, err := markedDamage(dir, causeFile)
		if err != nil {
			return nil, err
		} else if damage == nil {
			continue
		}
		label, err := dir.Read(MemberFile)
		if err != nil {
			return nil, err
		}
		stores = append(stores, Quarantined{Dir: dir, Cause: damage.cause, Keep: damage.keep, Label: label, SizeBytes: dir.Bytes()})
	}
	return stores, nil
}

// Delete removes the store. Pebble's files go first, so that the store is still listed after a crash.
func (q Quarantined) Delete() error {
	fsys := q.Dir.FS
	if err := errors.Join(fsys.RemoveAll(q.Dir.Join(files.DataDir)), fsys.RemoveAll(q.Dir.Join(files.LogsDir)), q.Dir.Sync()); err != nil {
		return err
	}
	return fsys.RemoveAll(q.Dir.Path)
}

// Gone reports whether somebody has moved or deleted the store.
func (q Quarantined) Gone() bool {
	_, err := q.Dir.FS.Stat(q.Dir.Path)
	return errors.Is(err, fs.ErrNotExist)
}
