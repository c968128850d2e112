package storage

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// tornRound is one round of a replica's work: it stores a term and an entry, and applies the
// entry by writing two records in one batch. Rounds count from 1.
type tornRound struct {
	// ValueBytes ranges from a part of a disk block to several of Pebble's 32 KiB log blocks.
	ValueBytes         int
	SyncRecords, Flush bool
}

var anyTornRound = rapid.Custom(func(t *rapid.T) tornRound {
	return tornRound{
		ValueBytes:  rapid.SampledFrom([]int{10, 3000, 9000, 70_000}).Draw(t, "bytes"),
		SyncRecords: rapid.IntRange(0, 3).Draw(t, "sync") == 3,
		Flush:       rapid.IntRange(0, 3).Draw(t, "flush") == 3,
	}
})

// tornAddress is as long as keys get, so that a record in Pebble's manifest, which names the
// first and last key of a table, can be torn too.
func tornAddress(side string, round uint64) keyspace.Address {
	return keyspace.Encode("t", 0, fmt.Append(nil, side, round, strings.Repeat("k", 4000)))
}

func tornValue(round uint64, size int) []byte { return bytes.Repeat([]byte{byte(round)}, size) }

// tornDisk is what a power cut left, with the last rounds that were known to be durable by then.
type tornDisk struct {
	disk            *vfs.MemFS
	logged, applied uint64
}

// workThroughCuts opens a store on what a power cut left, checks it, and runs more rounds. It
// returns what a cut would have left just before one of the changes to the disk, picked at random.
func workThroughCuts(t *rapid.T, from tornDisk, rounds []tornRound, tearing vfs.CrashCloneCfg) (cut tornDisk) {
	var logged, applied atomic.Uint64
	logged.Store(from.logged)
	applied.Store(from.applied)
	var mu sync.Mutex // guards cut, changes and the RNG, since Pebble writes from several goroutines
	changes := 0
	s, err := Open(optionsOn(errorfs.Wrap(from.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		if changes++; tearing.RNG.IntN(changes) == 0 { // which gives all changes the same chance
			cut = tornDisk{logged: logged.Load(), applied: applied.Load()}
			cut.disk = from.disk.CrashClone(tearing)
		}
		return nil
	}))))
	check(t, err)
	votes, log := s.Logs().OpenVotes(2, 1, 0), s.Logs().OpenLog(2, 1)
	last, kept, err := from.wantIn(s, votes, log)
	if err != nil {
		t.Fatal(errors.Join(err, s.Close()))
	}
	for _, round := range rounds {
		last, kept = last+1, kept+1
		check(t, votes.SetUint64([]byte("CurrentTerm"), last))
		check(t, log.StoreLog(&raft.Log{Index: last, Term: last, Data: tornValue(last, round.ValueBytes)}))
		logged.Store(last)
		b := s.NewBatch()
		for _, side := range []string{"a", "z"} {
			b.Set(tornAddress(side, kept), Record{Value: tornValue(kept, round.ValueBytes), Version: 1})
		}
		if b.Commit(round.SyncRecords); round.SyncRecords {
			applied.Store(kept)
		}
		if round.Flush {
			check(t, errors.Join(s.data.Flush(), s.logs.Flush()))
			applied.Store(kept)
		}
	}
	check(t, s.Close())
	return cut
}

// wantIn returns the last entry and the last batch that a store has. The store must have all
// that was durable. Of the rest it may have lost the end, but nothing from the middle.
func (d tornDisk) wantIn(s *Store, votes *raftlog.Votes, log *raftlog.Log) (last, kept uint64, err error) {
	last, _ = log.LastIndex()
	if term, _ := votes.GetUint64([]byte("CurrentTerm")); last < d.logged || term < last {
		return 0, 0, fmt.Errorf("the log ends at %d and the term is %d, but both were synced up to %d", last, term, d.logged)
	}
	for index := uint64(1); index <= last; index++ {
		var entry raft.Log
		if err := log.GetLog(index, &entry); err != nil || entry.Term != index || !bytes.Equal(entry.Data, tornValue(index, len(entry.Data))) {
			return 0, 0, fmt.Errorf("entry %d of %d is lost or changed", index, last)
		}
	}
	for round := uint64(1); round <= last; round++ {
		a, hasA := s.Get(tornAddress("a", round))
		z, hasZ := s.Get(tornAddress("z", round))
		switch {
		case hasA != hasZ || !bytes.Equal(a.Value, z.Value) || !bytes.Equal(a.Value, tornValue(round, len(a.Value))):
			return 0, 0, fmt.Errorf("batch %d is there in part", round)
		case hasA && round != kept+1:
			return 0, 0, fmt.Errorf("batch %d is there without batch %d", round, kept+1)
		case hasA:
			kept = round
		}
	}
	if kept < d.applied {
		return 0, 0, fmt.Errorf("the batches end at %d, but were synced up to %d", kept, d.applied)
	}
	return last, kept, nil
}

// Each cut after the first may also fall into the recovery from the one before.
func TestTornWritesLoseOnlyTheEndOfWhatWasNotSynced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		left := tornDisk{disk: vfs.NewCrashableMem()}
		tearing := vfs.CrashCloneCfg{
			UnsyncedDataPercent: rapid.SampledFrom([]int{50, 80, 95, 20}).Draw(t, "percent kept"),
			RNG:                 rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
		}
		for range 2 {
			left = workThroughCuts(t, left, rapid.SliceOfN(anyTornRound, 2, 8).Draw(t, "rounds"), tearing)
		}
		workThroughCuts(t, left, nil, tearing)
	})
}
