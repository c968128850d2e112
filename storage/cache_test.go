package storage

import (
	"bytes"
	"fmt"
	"maps"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func sameRecord(a, b Record) bool {
	return a.Version == b.Version && a.ExpireTime == b.ExpireTime && bytes.Equal(a.Value, b.Value)
}

func TestGetsAgreeWithAModelHoweverRecordsChange(t *testing.T) {
	sender := newCrashable(t)
	var hits int64
	rapid.Check(t, func(t *rapid.T) {
		s, version := newCrashable(t), uint64(0)
		addresses := rapid.SliceOfNDistinct(anyAddress, 3, 8, rapid.ID).Draw(t, "addresses")
		someAddress := rapid.SampledFrom(addresses)
		someRange := func() keyspace.Range {
			a := someAddress.Draw(t, "start")
			return keyspace.Range{Start: a, End: max(a, someAddress.Draw(t, "last")).Next()}
		}
		someRecord := func() Record {
			version++
			size := rapid.SampledFrom([]int{0, 9, 9000}).Draw(t, "bytes")
			return Record{Value: bytes.Repeat([]byte{byte(version)}, size), Version: version, ExpireTime: Timestamp(version % 2)}
		}
		// stored is what has been committed, and staged is what the open batch makes of that.
		stored, staged, batch := map[keyspace.Address]Record{}, map[keyspace.Address]Record{}, s.NewBatch()
		drop := func(r keyspace.Range) {
			maps.DeleteFunc(staged, func(a keyspace.Address, _ Record) bool { return r.Contains(a) })
		}
		commit := func(*rapid.T) {
			batch.Commit(false)
			stored = maps.Clone(staged)
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				a, record := someAddress.Draw(t, "address"), someRecord()
				batch.Set(a, record)
				staged[a] = record
			},
			"delete": func(t *rapid.T) {
				a := someAddress.Draw(t, "address")
				batch.Delete(a)
				delete(staged, a)
			},
			"commit": commit,
			"reindex": func(t *rapid.T) {
				batch.Reindex(someAddress.Draw(t, "address"))
				commit(t)
			},
			"clear a range": func(t *rapid.T) { // as the removal of a replica or of a tenant does
				r := someRange()
				batch.ClearRange(r)
				drop(r)
				a, record := someAddress.Draw(t, "address"), someRecord()
				batch.Set(a, record)
				staged[a] = record
				commit(t)
			},
			"install a snapshot": func(t *rapid.T) {
				commit(t)
				sent, record, b := someRange(), someRecord(), sender.NewBatch()
				b.ClearRange(keyspace.UserRange)
				b.Set(sent.Start, record)
				b.Commit(false)
				intake, err := transfer(sender.Store, s.Store, sent, sent, rapid.SampledFrom([]int{0, batchedSnapshotBytes}).Draw(t, "room before files"))
				check(t, err)
				defer intake.Close()
				clearTo := max(sent.End, someAddress.Draw(t, "clear to"))
				check(t, intake.Install(Installation{Replica: storedReplica(4), Dedup: new(peerpb.DedupPage), ClearTo: clearTo}))
				drop(keyspace.Range{Start: sent.Start, End: clearTo})
				staged[sent.Start] = record
				stored = maps.Clone(staged)
			},
			"": func(t *rapid.T) {
				for _, a := range addresses {
					got, found := s.Get(a)
					if want, exists := stored[a]; found != exists || !sameRecord(got, want) {
						t.Fatalf("%s has version %d, want %d", a, got.Version, want.Version)
					}
					clear(got.Value) // the value belongs to the caller
				}
			},
		})
		commit(t)
		hits += s.RecordCacheStats().Hits
	})
	if hits == 0 {
		t.Error("the cache was never hit")
	}
}

// Views bypass the cache, so this shows that a write reaches both at one moment.
func TestAGetLiesBetweenTheViewsBeforeAndAfterIt(t *testing.T) {
	s, a := newCrashable(t), keyspace.Encode("t", 0, []byte("k"))
	only := keyspace.Range{Start: a, End: a.Next()}
	viewed := func() (version uint64) {
		view := s.View()
		defer view.Close()
		for _, record := range view.Records(only, false) {
			return record.Version
		}
		return 0
	}
	const writes = 3000
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for before := uint64(0); before < writes; {
				got, _ := s.Get(a)
				after := viewed()
				if got.Version < before || got.Version > after {
					t.Errorf("a get saw version %d, between views of %d and %d", got.Version, before, after)
					return
				}
				before = after
			}
		})
	}
	b := s.NewBatch()
	for version := uint64(1); version <= writes; version++ {
		if version%100 == 0 {
			b.ClearRange(only)
		}
		b.Set(a, Record{Version: version})
		b.Commit(false)
	}
	readers.Wait()
}

func TestOnlyRecordsThatAreReadEnterTheCache(t *testing.T) {
	s := newCrashable(t)
	for i := range 100 {
		setValue(s.Store, fmt.Sprint(i), "old")
	}
	if stats := s.RecordCacheStats(); stats.Bytes != 0 {
		t.Errorf("after writes alone: %+v", stats)
	}
	s.Get(keyspace.Encode("t", 0, []byte("7")))
	setValue(s.Store, "7", "new")
	record, _ := s.Get(keyspace.Encode("t", 0, []byte("7")))
	if stats := s.RecordCacheStats(); string(record.Value) != "new" || stats.Hits != 1 || stats.Misses != 1 {
		t.Errorf("a cached record was overwritten, and reads as %q: %+v", record.Value, stats)
	}
}
