package storage

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
)

// newestWAL returns the name and content of the raft logs' write-ahead log.
func newestWAL(t failer, disk vfs.FS) (dir files.Dir, name string, content []byte) {
	dir = optionsOn(disk).dir().Sub(files.LogsDir)
	names, err := disk.List(dir.Path)
	check(t, err)
	name = slices.Max(slices.DeleteFunc(names, func(name string) bool { return !integrity.IsWAL(name) }))
	content, err = dir.Read(name)
	check(t, err)
	return dir, name, content
}

func TestAPaddedLogSurvivesPowerCutsAndItsLostEndIsStillNoticed(t *testing.T) {
	s := newCrashable(t)
	log, data := s.Logs().OpenLog(2, 1), bytes.Repeat([]byte{7}, 500)
	const entries = 2 * minSyncsToPad
	var padded int
	for index := uint64(1); index <= entries; index++ {
		check(t, log.StoreLog(&raft.Log{Index: index, Term: 1, Data: data}))
		if _, _, content := newestWAL(t, s.disk); index == minSyncsToPad {
			padded = len(content)
		} else if index > minSyncsToPad && (len(content) != padded || padded < paddingBytes) {
			t.Fatalf("the file went from %d to %d bytes", padded, len(content))
		}
	}

	cut := everything(s.disk)
	dir, name, content := newestWAL(t, cut)
	content[len(bytes.TrimRight(content, "\x00"))-1] = 0 // the last entry now looks as if it was torn
	check(t, dir.Write(name, content))
	if _, err := Open(optionsOn(cut)); !errors.As(err, new(*Damage)) {
		t.Errorf("without the last byte that was synced: %v", err)
	}

	// Pebble writes the full blocks of a long record without a sync, so a power cut can keep any of them.
	check(t, s.logs.LogData(bytes.Repeat([]byte{9}, 100<<10), nil))
	await(t, "the long record is being written", func() bool {
		_, _, content := newestWAL(t, s.disk)
		return bytes.Count(content, []byte{9}) > 60<<10
	})
	for seed := range uint64(20) {
		left := s.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 5 * int(seed), RNG: rand.New(rand.NewPCG(seed, 0))})
		restarted, err := Open(optionsOn(left))
		check(t, err)
		if last, _ := restarted.Logs().OpenLog(2, 1).Last(); last != entries {
			t.Errorf("seed %d: the log ends at %d", seed, last)
		}
		check(t, restarted.Close())
	}
}

func TestLargeAppendsAreNotPaddedEvenAfterManySmallOnes(t *testing.T) {
	s := newCrashable(t)
	_, name, _ := newestWAL(t, s.disk)
	disk := paddingFS{s.disk, s.Space}
	file, err := disk.Create(s.Dir.Sub(files.LogsDir).Join("9"+name), vfs.WriteCategoryUnspecified)
	check(t, err)
	defer file.Close()
	writtenBytes := 0
	for _, size := range append(slices.Repeat([]int{10}, 2*minSyncsToPad), 2*paddingBytes) {
		_, err := file.Write(make([]byte, size))
		check(t, errors.Join(err, file.SyncData()))
		writtenBytes += size
	}
	if info, err := file.Stat(); err != nil || info.Size() != int64(writtenBytes) {
		t.Errorf("after %d bytes the file is %v (%v)", writtenBytes, info, err)
	}
}
