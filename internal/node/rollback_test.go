package node_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// story is a cluster of three with one key, k, that matters.
type story struct {
	*testcluster.Cluster
	t *testing.T
}

func startStory(t *testing.T, options ...testcluster.Option) story {
	t.Parallel()
	s := story{testcluster.Start(t, 3, options...), t}
	s.put(0, "k", "old")
	return s
}

func (s story) put(through int, key, value string) {
	s.t.Helper()
	s.Eventually("a put is acknowledged", func() bool {
		_, err := pb.NewKVClient(s.Conn(through)).Put(s.t.Context(), &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
		return err == nil
	})
}

// wantOnly fails the test if any node gives another value for k. It returns how many answered.
func (s story) wantOnly(want string) (answers int) {
	s.t.Helper()
	for i := range s.Size() {
		ctx, cancel := context.WithTimeout(s.t.Context(), 300*time.Millisecond)
		got, err := pb.NewKVClient(s.Conn(i)).Get(ctx, &pb.GetRequest{Key: []byte("k")})
		if cancel(); err == nil && string(got.GetValue()) != want {
			s.t.Fatalf("node index %d reads %q, want %q", i, got.GetValue(), want)
		} else if err == nil {
			answers++
		}
	}
	return answers
}

// awaitNewIDs restarts the nodes that give up their stores, as kvd does, until some have new ids.
func (s story) awaitNewIDs(want string, nodes ...int) {
	s.t.Helper()
	for _, i := range nodes {
		s.Eventually(fmt.Sprintf("node index %d has a new id", i), func() bool {
			for i := range s.Size() {
				s.Restart(i)
			}
			s.wantOnly(want)
			return s.ID(i) > 3
		})
	}
}

// awaitMemoryOfPeers writes until a node has surely stored what it has learnt of its peers since the call.
func (s story) awaitMemoryOfPeers(i int) {
	s.t.Helper()
	seen := map[string]bool{}
	s.Eventually("the node stores its peers' positions", func() bool {
		s.put(i, "filler", "")
		s.OnDisk(i, func(disk vfs.FS) {
			file, err := disk.Open(disk.PathJoin("data", storage.PeersFile))
			must(s.t, err)
			content, err := io.ReadAll(file)
			must(s.t, errors.Join(err, file.Close()))
			seen[string(content)] = true
		})
		return len(seen) > 3
	})
}

func (s story) awaitProblems(want ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("the problems are %q", want), func() bool {
		return slices.EqualFunc(s.Status().GetProblems(), want, strings.Contains)
	})
}

// wantKept checks that a node keeps its old store, with a value for k, until an operator deletes it.
func (s story) wantKept(i int, want string) {
	s.t.Helper()
	s.awaitProblems("may hold acknowledged writes that the cluster has lost")
	s.AwaitEvent("corrupt", "are kept in data/damaged-1")
	var salvaged string
	s.WithStore(i, "data/damaged-1", func(store *storage.Store) {
		must(s.t, partition.Salvage(store, func(address keyspace.Address, record storage.Record) error {
			if address == keyspace.Encode(keyspace.DefaultTenant, 0, []byte("k")) {
				salvaged = string(record.Value)
			}
			return nil
		}))
	})
	if salvaged != want {
		s.t.Errorf("the store that was kept has %q, want %q", salvaged, want)
	}
	s.OnDisk(i, func(disk vfs.FS) { must(s.t, disk.RemoveAll("data/damaged-1")) })
	s.WaitHealthy()
	s.Verify()
}

func TestARolledBackNodeIsFoundOutByAPeerThatKnewItsLaterSelf(t *testing.T) {
	s := startStory(t)
	copied := s.CopyDisk(2)
	s.put(0, "later", "")
	s.Verify() // so node index 2 has stored it, and has answered since
	s.Stop(1)
	s.put(0, "k", "new")
	s.Stop(0)
	s.RestoreDisk(2, copied)
	s.Restart(1)
	s.Restart(2)
	s.Eventually("the node says why it waits", func() bool {
		status, _ := s.AdminAt(2).Status(t.Context(), &pb.StatusRequest{})
		s.wantOnly("new")
		return strings.Contains(strings.Join(status.GetProblems(), "\n"), "is an old copy")
	})

	s.Restart(0)
	s.awaitNewIDs("new", 2)
	s.WaitHealthy()
	if s.Verify(); s.wantOnly("new") == 0 || s.ID(0) != 1 || s.ID(1) != 2 {
		t.Errorf("k cannot be read, or the sound nodes have become %d and %d", s.ID(0), s.ID(1))
	}
}

func TestARollbackThatNobodyCouldKnowOfGivesOneAnswerAndKeepsTheOther(t *testing.T) {
	for name, c := range map[string]struct {
		crash, restartAll bool
		wallAhead         time.Duration
		furtherWrites     int
	}{
		"the odd node is behind":       {},
		"the odd node is ahead":        {furtherWrites: 100},
		"the copy has a wrong clock":   {wallAhead: year},
		"the nodes crashed":            {crash: true},
		"the odd node could be chosen": {crash: true, furtherWrites: 100, restartAll: true},
	} {
		t.Run(name, func(t *testing.T) {
			var skew atomic.Int64
			s := startStory(t, skewed(&skew, 2))
			down := s.Stop
			if c.crash {
				down = func(i int) { s.Crash(i) }
			}
			down(1)
			copied := s.CopyDisk(2)
			for i := range c.furtherWrites {
				s.put(0, fmt.Sprint("lost-", i), "")
			}
			s.put(0, "k", "new")
			s.awaitMemoryOfPeers(0)
			down(0)
			s.RestoreDisk(2, copied)
			skew.Store(int64(c.wallAhead))
			s.Restart(1)
			s.Restart(2)
			for i := range 20 {
				s.put(1, fmt.Sprint("key-", i), "")
			}
			if s.Controller(); c.restartAll {
				s.Stop(1)
				s.Stop(2)
			}

			s.awaitNewIDs("old", 0, 2)
			s.wantKept(0, "new")
			if s.wantOnly("old") == 0 || s.ID(1) != 2 {
				t.Errorf("k cannot be read, or the sound node has become %d", s.ID(1))
			}
		})
	}
}

// The copy has no replica of the new partition, and must not be taken to have helped it along.
func TestANodeThatIsMerelyBehindIsNotSuspectedOfARollback(t *testing.T) {
	s := startStory(t, testcluster.Setting("log-limit", "16KiB"))
	copied := s.CopyDisk(2)
	s.Split(string(keyspace.DefaultTenant), "a")
	s.Verify()
	s.Stop(1)
	truncations := func() uint64 {
		return min(s.NodeStatus(1).GetCounters().GetTruncations(), s.NodeStatus(3).GetCounters().GetTruncations())
	}
	before := truncations()
	s.Eventually("the logs leave node index 1 behind", func() bool {
		s.put(0, "filler", strings.Repeat("x", 16<<10))
		return truncations() > before+1
	})
	s.Stop(0)
	s.RestoreDisk(2, copied)
	s.awaitNewIDs("old", 2)
	if s.WaitHealthy(); s.ID(1) != 2 {
		t.Errorf("the sound node has become %d", s.ID(1))
	}
}

func TestCrashesAreNotTakenForRollbacks(t *testing.T) {
	s := startStory(t)
	ledger := s.StartLedger()
	for round := range 6 {
		s.Crash(round%3, (round+round/3)%3)
		for i := range 3 {
			s.Restart(i)
		}
		s.WaitHealthy()
	}
	if ledger.Check(); s.Fatals() > 0 {
		t.Error("a node gave up its store")
	}
}

func TestAReplicaWithOtherDataIsFoundInTheBackground(t *testing.T) {
	s := startStory(t)
	s.Verify()
	s.Stop(1)
	s.WithStore(1, "data", func(store *storage.Store) {
		batch := store.NewBatch()
		batch.Set(keyspace.Encode(keyspace.DefaultTenant, 0, []byte("stray")), storage.Record{Version: 1})
		batch.Commit(true)
	})
	s.Restart(1)
	s.Set("verify-interval", "1s")
	s.awaitNewIDs("old", 1)
	s.AwaitEvent("corrupt", "is not that of a majority")
	s.wantKept(1, "old")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
