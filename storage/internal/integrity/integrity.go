// Package integrity notices when Pebble's files have lost data that was synced. It only detects the
// loss; the store decides what follows.
//
// Pebble reads its manifest, and the end of its newest write-ahead log, up to the first record that
// fails its checksum, and takes that record for a write that a crash cut off. It takes a missing log
// for an empty one, and a missing directory for a new store. Each of these would silently take back
// votes and entries that peers were promised.
//
// So after every sync of such a file, a sync marker records the file's length and checksum, and before
// Pebble opens, the files must match their markers. The markers themselves are not synced: a power cut
// leaves older ones, which are still true. A marker holds until Pebble removes or reuses its file, and
// the marker's end is synced before that happens. On Linux the markers' file is mapped into memory, so
// that recording a marker takes no system call.
package integrity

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

	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

const (
	// MarkerFile holds the markers.
	MarkerFile = "SYNCED"
	// markersPerSeries is more than the logs that Pebble leaves unflushed. Past it, the
	// oldest file goes unchecked.
	markersPerSeries = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// series stands for the manifests or the write-ahead logs of one engine. Only its newest file grows.
type series struct{ dir, prefix, suffix string }

const manifestPrefix, walSuffix = "MANIFEST-", ".log"

// watched is in the order of MarkerFile, which has markersPerSeries for each.
var watched = [...]series{
	{files.DataDir, manifestPrefix, ""}, {files.DataDir, "", walSuffix},
	{files.LogsDir, manifestPrefix, ""}, {files.LogsDir, "", walSuffix},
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

// IsWAL reports whether a file's name is that of a write-ahead log.
func IsWAL(name string) bool { return series{suffix: walSuffix}.number(name) != 0 }

// Mismatch says which file does not match its marker, and how.
type Mismatch string

func (m Mismatch) Error() string { return string(m) }

// marker has the length and checksum of a file when it was last synced. With no bytes, it says only
// that there has been such a file.
type marker struct {
	number, bytes uint64
	checksum      uint32
}

const markerBytes = 24

func (n marker) appendTo(buf []byte) []byte {
	buf = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(buf, n.number), n.bytes)
	buf = binary.BigEndian.AppendUint32(buf, n.checksum)
	return binary.BigEndian.AppendUint32(buf, crc32.Checksum(buf, castagnoli))
}

func parseMarker(stored []byte) marker {
	if binary.BigEndian.Uint32(stored[markerBytes-4:]) != crc32.Checksum(stored[:markerBytes-4], castagnoli) {
		return marker{}
	}
	return marker{binary.BigEndian.Uint64(stored), binary.BigEndian.Uint64(stored[8:]), binary.BigEndian.Uint32(stored[16:])}
}

// FS is the file system of both Pebble instances. It keeps the sync markers of their files.
type FS struct {
	vfs.FS
	dir  files.Dir
	file vfs.File
	// mapped lets a marker be written without a system call.
	mapped mapping

	mu      sync.Mutex
	markers [len(watched)][markersPerSeries]marker
	buf     [markerBytes]byte
}

// Open reads the markers of a data directory.
func Open(dir files.Dir) (*FS, error) {
	file, err := dir.FS.OpenReadWrite(dir.Join(MarkerFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	m := &FS{FS: dir.FS, dir: dir, file: file}
	var stored [len(watched) * markersPerSeries * markerBytes]byte
	n, err := file.ReadAt(stored[:], 0)
	if n < len(stored) && (err == nil || errors.Is(err, io.EOF)) { // so that no marker needs room on a full disk
		_, err = file.WriteAt(make([]byte, len(stored)-n), int64(n))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, file.Close())
	}
	for series := range m.markers {
		for slot := range markersPerSeries {
			m.markers[series][slot] = parseMarker(stored[markerOffset(series, slot):])
		}
	}
	m.mapped = mapFile(file, len(stored))
	return m, nil
}

func markerOffset(series, slot int) int64 { return int64(series*markersPerSeries+slot) * markerBytes }

// Knows reports whether an engine has been written to.
func (m *FS) Knows(engine string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.markers[slices.Index(watched[:], series{engine, "", walSuffix})] != [markersPerSeries]marker{}
}

// Check returns a Mismatch unless the files have all that was synced to them.
func (m *FS) Check() error {
	for i, markers := range m.markers {
		for _, n := range markers {
			if n.bytes == 0 {
				continue
			}
			if err := m.checkFile(watched[i], n); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *FS) checkFile(s series, n marker) error {
	name := m.PathJoin(s.dir, s.name(n.number))
	file, err := m.Open(m.dir.Join(name))
	if errors.Is(err, fs.ErrNotExist) {
		return Mismatch(name + " is missing")
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	hash := crc32.New(castagnoli)
	switch _, err := io.CopyN(hash, file, int64(n.bytes)); {
	case errors.Is(err, io.EOF):
		return Mismatch(name + " is shorter than when it was synced")
	case err == nil && hash.Sum32() != n.checksum:
		return Mismatch(name + " does not hold what was synced to it")
	default:
		return err
	}
}

// record stores a marker. It replaces the same file's marker, or else one that has ended, or else the
// oldest.
func (m *FS) record(series int, n marker) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	markers := m.markers[series][:]
	slot := slices.IndexFunc(markers, func(old marker) bool { return old.number == n.number })
	if slot < 0 && n.bytes > 0 {
		slot = slices.Index(markers, slices.MinFunc(markers, func(a, b marker) int {
			return cmp.Or(cmp.Compare(min(a.bytes, 1), min(b.bytes, 1)), cmp.Compare(a.number, b.number))
		}))
	}
	if slot < 0 || markers[slot] == n {
		return nil
	}
	if stored := n.appendTo(m.buf[:0]); !m.mapped.store(stored, markerOffset(series, slot)) {
		if _, err := m.file.WriteAt(stored, markerOffset(series, slot)); err != nil {
			return err
		}
	}
	markers[slot] = n
	return nil
}

// find returns the series and number of a file, or the number 0.
func (m *FS) find(path string) (series int, number uint64) {
	for i, s := range watched {
		if number := s.number(m.PathBase(path)); number != 0 && m.PathBase(m.PathDir(path)) == s.dir {
			return i, number
		}
	}
	return 0, 0
}

// release durably ends a file's marker. It syncs even if the file has none, because a marker that
// was overwritten in memory may still be on disk.
func (m *FS) release(path string) error {
	series, number := m.find(path)
	if number == 0 {
		return nil
	}
	return errors.Join(m.record(series, marker{number: number}), m.file.Sync())
}

// Sync makes the markers durable.
func (m *FS) Sync() error { return errors.Join(m.file.Sync(), m.dir.Sync()) }

// Close syncs the markers and closes their file.
func (m *FS) Close() error { return errors.Join(m.Sync(), m.mapped.close(), m.file.Close()) }

// Unwrap implements vfs.FS.
func (m *FS) Unwrap() vfs.FS { return m.FS }

// Remove implements vfs.FS.
func (m *FS) Remove(path string) error {
	if err := m.release(path); err != nil {
		return err
	}
	return m.FS.Remove(path)
}

// Create implements vfs.FS. A crash may have left a file of the same name, with a marker.
func (m *FS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return m.replace(path, path, func() (vfs.File, error) { return m.FS.Create(path, category) })
}

// ReuseForWrite implements vfs.FS.
func (m *FS) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return m.replace(old, path, func() (vfs.File, error) { return m.FS.ReuseForWrite(old, path, category) })
}

// replace ends the marker of an old file, opens a new file, and keeps a marker for that if it needs one.
func (m *FS) replace(old, path string, open func() (vfs.File, error)) (vfs.File, error) {
	if err := m.release(old); err != nil {
		return nil, err
	}
	file, err := open()
	series, number := m.find(path)
	if err != nil || number == 0 {
		return file, err
	}
	// Pebble makes a log's name durable before its first sync, but not a manifest's.
	if watched[series].prefix == manifestPrefix {
		if err := m.dir.Sub(watched[series].dir).Sync(); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return &watchedFile{File: file, markers: m, series: series, written: marker{number: number}}, nil
}

// watchedFile relies on Pebble to write and sync it from one goroutine at a time.
type watchedFile struct {
	vfs.File
	markers *FS
	series  int
	written marker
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
		_ = f.markers.record(f.series, f.written) // if not, the last marker stays true
	}
	return err
}
