package storage

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

func setValue(s *Store, key, value string) {
	b := s.NewBatch()
	b.Set(keyspace.Encode("t", 0, []byte(key)), Record{Value: []byte(value), Version: 1})
	b.Commit(true)
}

// scrub makes the next pass now, without its rest.
func scrub(t *testing.T, s *Store) {
	s.scrubber.restUntil = time.Time{}
	check(t, s.scrubber.pass(t.Context(), new(scrubPace)))
}

// filesHolding searches all files under a directory for a text.
func filesHolding(t *testing.T, disk vfs.FS, dir, text string) (found []string) {
	names, err := disk.List(dir)
	check(t, err)
	for _, name := range names {
		path := disk.PathJoin(dir, name)
		if info, err := disk.Stat(path); err == nil && info.IsDir() {
			found = append(found, filesHolding(t, disk, path, text)...)
		} else if content, err := (files.Dir{FS: disk, Path: dir}).Read(name); bytes.Contains(content, []byte(text)) {
			found = append(found, path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			check(t, err)
		}
	}
	return found
}

func TestOldValuesLeaveTheFilesOfAnIdleStore(t *testing.T) {
	k := keyspace.Encode("t", 0, []byte("k"))
	settle := func(s *Store) { s.must(s.data.Compact(t.Context(), []byte{0}, []byte{0xff}, false)) }
	for name, story := range map[string]func(s *Store, secret string){
		"overwritten in the write-ahead log": func(s *Store, secret string) {
			setValue(s, "k", secret)
			setValue(s, "k", "new")
		},
		"deleted from a table": func(s *Store, secret string) {
			setValue(s, "k", secret)
			settle(s)
			b := s.NewBatch()
			b.Delete(k)
			b.Commit(false)
		},
		"overwritten under a checkpoint": func(s *Store, secret string) {
			setValue(s, "k", secret)
			checkpoint := s.Checkpoint()
			setValue(s, "k", "new")
			scrub(t, s)
			checkpoint.Close()
		},
		"cleared with its tenant": func(s *Store, secret string) {
			setValue(s, "k", secret)
			b := s.NewBatch()
			b.ClearRange(keyspace.HomesOf("t"))
			b.Commit(false)
			s.Reclaim(t.Context(), keyspace.HomesOf("t"))
		},
		"truncated from a raft log": func(s *Store, secret string) {
			log := s.Logs().OpenLog(2, 1)
			s.must(log.StoreLogs([]*raft.Log{{Index: 1, Data: []byte(secret)}, {Index: 2}}))
			s.must(s.logs.Flush())
			log.Truncate(2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, secret := newCrashable(t), rand.Text()
			for i := range 100 {
				setValue(s.Store, fmt.Sprint("kept/", i), "kept")
			}
			scrub(t, s.Store)
			story(s.Store, secret)
			if len(filesHolding(t, s.disk, "data", secret)) == 0 {
				t.Fatal("the search does not find the value")
			}
			scrub(t, s.Store)
			// Pebble removes the files that it has replaced in the background.
			for began := time.Now(); len(filesHolding(t, s.disk, "data", secret)) > 0; time.Sleep(time.Millisecond) {
				if time.Since(began) > 10*time.Second {
					t.Fatalf("the value is still in %s", filesHolding(t, s.disk, "data", secret))
				}
			}
			s.crash()
			if record, _ := s.Get(k + "ept/7"); string(record.Value) != "kept" && name != "cleared with its tenant" {
				t.Errorf("another key now holds %q", record.Value)
			}
		})
	}
}

func TestAStoreWhoseTenantsWriteNothingIsNotScrubbed(t *testing.T) {
	s := newCrashable(t)
	setValue(s.Store, "k", "v")
	scrub(t, s.Store)
	flushes := func() int64 { return s.data.Metrics().Flush.Count + s.logs.Metrics().Flush.Count }
	before := flushes()
	b := s.NewBatch()
	b.Set(keyspace.Encode(keyspace.SystemTenant, 0, []byte("usage")), Record{Version: 1})
	b.Commit(true)
	scrub(t, s.Store)
	if after := flushes(); before == 0 || after != before {
		t.Errorf("there were %d flushes, and then %d", before, after)
	}
}

func TestAStoreThatHasJustOpenedWaitsAWholeIntervalToScrub(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(Options{Dir: "data", FS: vfs.NewMem(), Logger: slog.New(slog.DiscardHandler)})
		check(t, err)
		defer func() { check(t, s.Close()) }()
		if time.Sleep(scrubInterval - 2*time.Second); !s.data.NeedsScrub.Load() {
			t.Error("it was scrubbed early")
		}
		if time.Sleep(4 * time.Second); s.data.NeedsScrub.Load() {
			t.Error("it was not scrubbed")
		}
	})
}

func TestAPassPausesBetweenStepsWithinItsAllowanceUnlessItIsHurried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace := &scrubPace{hurry: new(atomic.Bool), pausesLeft: maxPauses}
		want := func(what string, work, pause time.Duration) {
			t.Helper()
			began := time.Now()
			check(t, pace.step(t.Context(), func() error { time.Sleep(work); return nil }))
			if got := time.Since(began) - work; got != pause {
				t.Errorf("%s: it paused for %s, want %s", what, got, pause)
			}
		}
		want("a short step", time.Second, stepPause*time.Second)
		want("a long step", time.Minute, maxPauses-stepPause*time.Second)
		want("with the allowance spent", time.Second, 0)
		if pace.worked != time.Minute+2*time.Second {
			t.Errorf("it counts %s of work", pace.worked)
		}
		pace.pausesLeft = maxPauses
		time.AfterFunc(2500*time.Millisecond, func() { pace.hurry.Store(true) })
		want("when a tenant is deleted", time.Second, 2*time.Second)
	})
}
