package storage

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble reads its manifest, and the end of its newest write-ahead log, up to the
// first record that fails its checksum, and takes that for a write that a crash cut
// off. It takes a missing log for an empty one, and a missing directory for a new
// store. Each would silently take back votes and entries that peers were promised.
//
// So after every sync of such a file, the witness notes how long it was and the
// checksum of that much, and before Pebble opens, the files must bear that out. The
// notes themselves are not synced: a power cut leaves older ones, which are still true.
// A note stands until Pebble removes or reuses its file, and that it ends is synced first.

const (
	witnessFile = "SYNCED"
	// notesPerSeries is more than the logs that Pebble leaves unflushed. Past it, the
	// oldest file goes unchecked.
	notesPerSeries = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// series is the files of one kind in one engine, of which only the newest grows.
type series struct{ dir, prefix, suffix string }

const manifestPrefix, walSuffix = "MANIFEST-", ".log"

// witnessed is in the order of the witness's file, which has notesPerSeries for each.
var witnessed = [...]series{
	{dataDir, manifestPrefix, ""}, {dataDir, "", walSuffix},
	{logsDir, manifestPrefix, ""}, {logsDir, "", walSuffix},
}

func (s series) name(number uint64) string {
	return fmt.Sprintf("%s%06d%s", s.prefix, number, s.suffix)
}

// number returns 0 for a file that is not of the series.
func (s series) number(name string) uint64 {
	number, _ := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, s.prefix), s.suffix), 10, 64)
	if s.name(number) != name {
		return 0
	}
	return number
}

// note says how a file began when it was last synced. With no bytes, it says only
// that there has been such a file.
type note struct {
	number, bytes uint64
	checksum      uint32
}

const noteBytes = 24

func (n note) appendTo(buf []byte) []byte {
	buf = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(buf, n.number), n.bytes)
	buf = binary.BigEndian.AppendUint32(buf, n.checksum)
	return binary.BigEndian.AppendUint32(buf, crc32.Checksum(buf, castagnoli))
}

func parseNote(stored []byte) note {
	if binary.BigEndian.Uint32(stored[noteBytes-4:]) != crc32.Checksum(stored[:noteBytes-4], castagnoli) {
		return note{}
	}
	return note{binary.BigEndian.Uint64(stored), binary.BigEndian.Uint64(stored[8:]), binary.BigEndian.Uint32(stored[16:])}
}

// witness is the engines' file system.
type witness struct {
	vfs.FS
	dir  string
	file vfs.File

	mu    sync.Mutex
	notes [len(witnessed)][notesPerSeries]note
	buf   [noteBytes]byte
}

func openWitness(fsys vfs.FS, dir string) (*witness, error) {
	file, err := fsys.OpenReadWrite(fsys.PathJoin(dir, witnessFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	w := &witness{FS: fsys, dir: dir, file: file}
	var stored [len(witnessed) * notesPerSeries * noteBytes]byte
	n, err := file.ReadAt(stored[:], 0)
	if n < len(stored) && (err == nil || errors.Is(err, io.EOF)) { // so that no note needs room on a full disk
		_, err = file.WriteAt(make([]byte, len(stored)-n), int64(n))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, file.Close())
	}
	for series := range w.notes {
		for slot := range notesPerSeries {
			w.notes[series][slot] = parseNote(stored[noteOffset(series, slot):])
		}
	}
	return w, nil
}

func noteOffset(series, slot int) int64 { return int64(series*notesPerSeries+slot) * noteBytes }

// knows reports whether an engine has been written to.
func (w *witness) knows(engine string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.notes[slices.Index(witnessed[:], series{engine, "", walSuffix})] != [notesPerSeries]note{}
}

// check returns a *Damage unless the files have all that was synced.
func (w *witness) check() error {
	for i, notes := range w.notes {
		for _, n := range notes {
			if n.bytes == 0 {
				continue
			}
			if err := w.checkFile(witnessed[i], n); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *witness) checkFile(s series, n note) error {
	name := w.PathJoin(s.dir, s.name(n.number))
	file, err := w.Open(w.PathJoin(w.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return &Damage{cause: name + " is missing"}
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	hash := crc32.New(castagnoli)
	switch _, err := io.CopyN(hash, file, int64(n.bytes)); {
	case errors.Is(err, io.EOF):
		return &Damage{cause: name + " is shorter than when it was synced"}
	case err == nil && hash.Sum32() != n.checksum:
		return &Damage{cause: name + " does not hold what was synced to it"}
	default:
		return err
	}
}

// take replaces a file's note, or else one that has ended, or else the oldest.
func (w *witness) take(series int, n note) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	notes := w.notes[series][:]
	slot := slices.IndexFunc(notes, func(old note) bool { return old.number == n.number })
	if slot < 0 && n.bytes > 0 {
		slot = slices.Index(notes, slices.MinFunc(notes, func(a, b note) int {
			return cmp.Or(cmp.Compare(min(a.bytes, 1), min(b.bytes, 1)), cmp.Compare(a.number, b.number))
		}))
	}
	if slot < 0 || notes[slot] == n {
		return nil
	}
	_, err := w.file.WriteAt(n.appendTo(w.buf[:0]), noteOffset(series, slot))
	if err == nil {
		notes[slot] = n
	}
	return err
}

// find returns the series and number of a file, or the number 0.
func (w *witness) find(path string) (series int, number uint64) {
	for i, s := range witnessed {
		if number := s.number(w.PathBase(path)); number != 0 && w.PathBase(w.PathDir(path)) == s.dir {
			return i, number
		}
	}
	return 0, 0
}

// release ends a file's note for good. It syncs even if there is none, since one that
// has made way for another may still be on disk.
func (w *witness) release(path string) error {
	series, number := w.find(path)
	if number == 0 {
		return nil
	}
	return errors.Join(w.take(series, note{number: number}), w.file.Sync())
}

func (w *witness) sync() error {
	return errors.Join(w.file.Sync(), syncDirectory(w.FS, w.dir))
}

func (w *witness) close() error { return errors.Join(w.sync(), w.file.Close()) }

func (w *witness) Unwrap() vfs.FS { return w.FS }

func (w *witness) Remove(path string) error {
	if err := w.release(path); err != nil {
		return err
	}
	return w.FS.Remove(path)
}

func (w *witness) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := w.release(path); err != nil { // a crash may have left one of this name
		return nil, err
	}
	file, err := w.FS.Create(path, category)
	if err != nil {
		return nil, err
	}
	return w.watch(path, file)
}

func (w *witness) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := w.release(old); err != nil {
		return nil, err
	}
	file, err := w.FS.ReuseForWrite(old, path, category)
	if err != nil {
		return nil, err
	}
	return w.watch(path, file)
}

func (w *witness) watch(path string, file vfs.File) (vfs.File, error) {
	series, number := w.find(path)
	if number == 0 {
		return file, nil
	}
	// Pebble makes a log's name durable before its first sync, but not a manifest's.
	if witnessed[series].prefix == manifestPrefix {
		if err := syncDirectory(w.FS, w.PathDir(path)); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return &watchedFile{File: file, witness: w, series: series, written: note{number: number}}, nil
}

// watchedFile relies on Pebble to write and sync it from one goroutine at a time.
type watchedFile struct {
	vfs.File
	witness *witness
	series  int
	written note
	failed  bool
}

func (f *watchedFile) Write(p []byte) (int, error) {
	f.written.bytes += uint64(len(p))
	f.written.checksum = crc32.Update(f.written.checksum, castagnoli, p)
	n, err := f.File.Write(p)
	f.failed = f.failed || err != nil
	return n, err
}

func (f *watchedFile) Sync() error     { return f.synced(f.File.Sync()) }
func (f *watchedFile) SyncData() error { return f.synced(f.File.SyncData()) }

func (f *watchedFile) synced(err error) error {
	if f.failed = f.failed || err != nil; !f.failed {
		_ = f.witness.take(f.series, f.written) // if not, the last note stays true
	}
	return err
}
