package storage

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
)

const usedRounds = 12

func roundValue(round int) []byte { return bytes.Repeat([]byte{byte(round)}, 100) }

// usedDisk holds a store that was killed after some rounds, each of which synced a term,
// an entry and a record. Some are in tables, and the last only in write-ahead logs.
func usedDisk(t failer) *vfs.MemFS {
	disk := vfs.NewCrashableMem()
	s, err := Open(optionsOn(disk))
	check(t, err)
	check(t, s.Dir.Write(MemberFile, []byte("mine")))
	votes, log := s.Logs().OpenVotes(2, 1, 0), s.Logs().OpenLog(2, 1)
	for round := 1; round <= usedRounds; round++ {
		check(t, votes.SetUint64([]byte("CurrentTerm"), uint64(round)))
		check(t, log.StoreLog(&raft.Log{Index: uint64(round), Term: uint64(round), Data: roundValue(round)}))
		b := s.NewBatch()
		b.Set(keyspace.Address(fmt.Sprint(round)), Record{Value: roundValue(round), Version: 1})
		b.Commit(true)
		if round == usedRounds/2 {
			check(t, errors.Join(s.data.Flush(), s.logs.Flush()))
		}
	}
	left := everything(disk)
	check(t, s.Close())
	return left
}

func everything(disk *vfs.MemFS) *vfs.MemFS {
	return disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
}

// readBack returns nil if the store has all that usedDisk wrote.
func readBack(disk vfs.FS) error {
	outcomes := make(chan error, 16)
	options := optionsOn(disk)
	options.Fatal = func(err error) {
		outcomes <- err
		select {}
	}
	go func() {
		s, err := Open(options)
		if err == nil {
			s.failures.stopWorkers() // a store that meets damage can never be closed
			err = errors.Join(s.checkRounds(), s.Close())
		}
		outcomes <- err
	}()
	return <-outcomes
}

func (s *Store) checkRounds() error {
	if term, _ := s.Logs().OpenVotes(2, 1, 0).GetUint64([]byte("CurrentTerm")); term != usedRounds {
		return fmt.Errorf("the term went back to %d", term)
	}
	log := s.Logs().OpenLog(2, 1)
	for round := 1; round <= usedRounds; round++ {
		var entry raft.Log
		record, _ := s.Get(keyspace.Address(fmt.Sprint(round)))
		if log.GetLog(uint64(round), &entry) != nil || !bytes.Equal(entry.Data, roundValue(round)) || !bytes.Equal(record.Value, roundValue(round)) {
			return fmt.Errorf("round %d is lost or changed", round)
		}
	}
	return nil
}

func engineFiles(t failer, disk vfs.FS) (paths []string) {
	for _, dir := range []string{"data/data", "data/logs"} {
		names, err := disk.List(dir)
		check(t, err)
		paths = append(paths, dir)
		for _, name := range names {
			paths = append(paths, dir+"/"+name)
		}
	}
	slices.Sort(paths)
	return paths
}

func TestDamageToAnyFileIsNoticedOrHarmless(t *testing.T) {
	used, noticed := usedDisk(t), 0
	paths := engineFiles(t, used)
	rapid.Check(t, func(t *rapid.T) {
		disk, path := everything(used), rapid.SampledFrom(paths).Draw(t, "path")
		dir, name := disk.PathDir(path), disk.PathBase(path)
		var content []byte
		if dir != "data" {
			content, _ = files.Dir{FS: disk, Path: dir}.Read(name)
		}
		if how := rapid.SampledFrom([]string{"flip", "zero", "cut", "delete"}).Draw(t, "how"); how == "delete" || len(content) == 0 {
			check(t, disk.RemoveAll(path))
		} else {
			switch at := len(content) - 1 - rapid.IntRange(0, len(content)-1).Draw(t, "from the end"); how {
			case "flip":
				content[at] ^= 0x10
			case "zero":
				clear(content[at:])
			default:
				content = content[:at]
			}
			check(t, files.Dir{FS: disk, Path: dir}.Write(name, content))
		}
		if err := readBack(disk); errors.As(err, new(*Damage)) {
			noticed++
			if mark, _ := markedDamage(optionsOn(disk).dir(), DamageFile); mark == nil {
				t.Fatalf("the store is not marked after %v", err)
			}
		} else if err != nil {
			t.Fatal(err)
		}
	})
	if noticed == 0 {
		t.Error("no damage was ever noticed")
	}
}

// This is why there are sync markers. If Pebble comes to notice by itself, they can go.
func TestPebbleAloneTakesADamagedLogForATornOne(t *testing.T) {
	disk := usedDisk(t)
	for _, path := range engineFiles(t, disk) {
		if strings.HasPrefix(path, "data/logs/") && strings.HasSuffix(path, ".log") {
			content, err := files.Dir{FS: disk, Path: "data/logs"}.Read(disk.PathBase(path))
			check(t, err)
			content[len(content)/2] ^= 1
			check(t, files.Dir{FS: disk, Path: "data/logs"}.Write(disk.PathBase(path), content))
		}
	}
	if err := readBack(everything(disk)); !errors.As(err, new(*Damage)) {
		t.Errorf("with the sync markers: %v", err)
	}
	check(t, disk.Remove("data/"+integrity.MarkerFile))
	if err := readBack(disk); err == nil || errors.As(err, new(*Damage)) {
		t.Errorf("without the sync markers, terms should be lost in silence, but: %v", err)
	}
}

// at returns a file system that calls do just before one of its operations.
func at(disk vfs.FS, operation int32, do func()) vfs.FS {
	var begun atomic.Int32
	return errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
		if begun.Add(1) == operation+1 {
			do()
		}
		return nil
	}))
}

func TestAPowerCutIsNeverTakenForDamage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk, cuts := vfs.NewCrashableMem(), make(chan *vfs.MemFS, 1)
		config := vfs.CrashCloneCfg{
			UnsyncedDataPercent: rapid.SampledFrom([]int{0, 50, 90, 100}).Draw(t, "kept"), RNG: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
		}
		cutting := at(disk, rapid.Int32Range(0, 500).Draw(t, "operation"), func() { cuts <- disk.CrashClone(config) })
		for range 2 {
			s, err := Open(optionsOn(cutting))
			check(t, err)
			for range 3 {
				s.SetLocal("name", roundValue(1))
				check(t, s.data.Flush())
			}
			check(t, s.Close())
		}
		if len(cuts) > 0 {
			s, err := Open(optionsOn(<-cuts))
			check(t, err)
			check(t, s.Close())
		}
	})
}

func TestSettingAsideKeepsEverythingThroughACrashAtAnyStep(t *testing.T) {
	marked := usedDisk(t)
	check(t, files.Dir{FS: marked, Path: "data"}.Write(DamageFile, []byte("rust")))
	for step, finished := int32(0), false; !finished; step++ {
		disk := everything(marked)
		var left *vfs.MemFS
		check(t, Quarantine(optionsOn(at(disk, step, func() { left = disk.CrashClone(vfs.CrashCloneCfg{}) }))))
		if finished = left == nil; finished {
			left = disk
		}
		s, err := Open(optionsOn(left))
		if errors.As(err, new(*Damage)) {
			check(t, Quarantine(optionsOn(left)))
			s, err = Open(optionsOn(left))
		}
		check(t, err)
		stores, err := s.Dir.ListQuarantined()
		check(t, err)
		if _, found := s.Get("1"); found || len(stores) != 1 || stores[0].Cause != "rust" || string(stores[0].Label) != "mine" {
			t.Fatalf("after a crash at step %d: the old record is found: %t; the stores are %+v", step, found, stores)
		}
		options := optionsOn(left)
		options.Dir = stores[0].Dir.Path
		old, err := Open(options)
		check(t, err)
		check(t, errors.Join(old.checkRounds(), old.Close(), stores[0].Delete()))
		if stores, _ := s.Dir.ListQuarantined(); len(stores) != 0 {
			t.Fatalf("%v is left", stores)
		}
		check(t, s.Close())
	}
}

// After a start, Pebble fills several small logs before it flushes any.
func TestTheLossOfAnOlderLogIsNoticed(t *testing.T) {
	used := vfs.NewCrashableMem()
	options := optionsOn(used)
	options.MemoryBytes = 768 << 20
	s, err := Open(options)
	check(t, err)
	for i := range 16 {
		s.SetLocal(fmt.Sprint(i), make([]byte, 64<<10))
	}
	check(t, s.Close())
	logs := slices.DeleteFunc(engineFiles(t, used), func(path string) bool {
		return !strings.HasPrefix(path, "data/data/") || !strings.HasSuffix(path, ".log")
	})
	if len(logs) < 2 {
		t.Fatalf("there are only the logs %v", logs)
	}
	for _, path := range logs {
		disk := everything(used)
		check(t, disk.Remove(path))
		if err := readBack(disk); !errors.As(err, new(*Damage)) {
			t.Errorf("without %s: %v", path, err)
		}
	}
}

func TestRecordsWithoutLogsAreDamageEvenWithoutSyncMarkers(t *testing.T) {
	disk := usedDisk(t)
	check(t, errors.Join(disk.RemoveAll("data/"+files.LogsDir), disk.Remove("data/"+integrity.MarkerFile)))
	if err := readBack(disk); !errors.As(err, new(*Damage)) {
		t.Error(err)
	}
}
