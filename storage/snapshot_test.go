package storage

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var anyAddress = rapid.Custom(func(t *rapid.T) keyspace.Address {
	return keyspace.Encode("t", 0, rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 0xff}), 0, 3).Draw(t, "key"))
})

func fillAtRandom(t *rapid.T, s *Store, version uint64) {
	b := s.NewBatch()
	for _, a := range rapid.SliceOfN(anyAddress, 0, 20).Draw(t, "addresses") {
		size := rapid.SampledFrom([]int{0, 1, 9, 99, chunkBytes / 4}).Draw(t, "bytes")
		b.Set(a, Record{Value: make([]byte, size), Version: version, ExpireTime: Timestamp(size % 2)})
		b.Remember(Request{Address: a, ID: rapid.StringN(1, 2, -1).Draw(t, "id")}, &peerpb.Remembered{ExpireTime: int64(version)})
	}
	b.Commit(true)
}

// contents lists all rows whose address is wanted. It reads the whole store, so as
// not to rely on the bounds that snapshots use.
func contents(s *Store, wanted func(keyspace.Address) bool) (rows []string) {
	view := s.View()
	defer view.Close()
	add := func(a keyspace.Address, row string) {
		if wanted(a) {
			rows = append(rows, a.String()+row)
		}
	}
	for a, r := range view.Records(keyspace.UserRange, false) {
		add(keyspace.Address(a), fmt.Sprint(" record ", len(r.Value), r.Version, r.ExpireTime))
	}
	for a, due := range view.Expiries(keyspace.UserRange) {
		add(a, fmt.Sprint(" due ", due))
	}
	for r, row := range view.Requests(Request{Address: keyspace.UserRange.Start}, keyspace.UserRange.End) {
		add(r.Address, fmt.Sprintf(" request %q %d", r.ID, row.ExpireTime))
	}
	return rows
}

func transfer(from, to *Store, r keyspace.Range, in keyspace.Range, roomBytes int) (*Intake, error) {
	view := from.View()
	defer view.Close()
	intake := to.NewIntake(in)
	intake.roomBytes = roomBytes
	for chunk := range view.Chunks(r) {
		if err := intake.Add(chunk); err != nil {
			return intake, err
		}
	}
	return intake, intake.Finish()
}

func storedReplica(id uint64) *peerpb.StoredReplica {
	return &peerpb.StoredReplica{Replica: 1, DedupPages: 1, State: &peerpb.ReplicaState{Partition: &pb.Descriptor{Id: id}}}
}

func TestSnapshotReplacesJustItsRangeAllAtOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, to := newCrashable(t), newCrashable(t)
		fillAtRandom(t, from.Store, 1)
		fillAtRandom(t, to.Store, 2)
		b := to.NewBatch()
		b.SetReplica(storedReplica(9))
		b.Commit(true)
		bounds := rapid.SliceOfNDistinct(anyAddress, 3, 3, rapid.ID).Draw(t, "bounds")
		slices.Sort(bounds)
		sent, cleared := keyspace.Range{Start: bounds[0], End: bounds[1]}, keyspace.Range{Start: bounds[0], End: bounds[rapid.IntRange(1, 2).Draw(t, "clear to")]}
		outside := func(a keyspace.Address) bool { return !cleared.Contains(a) }
		want := func(what string, got, want []string) {
			if !slices.Equal(got, want) {
				t.Fatalf("%s: got %q, want %q", what, got, want)
			}
		}
		oldInside, oldOutside := contents(to.Store, cleared.Contains), contents(to.Store, outside)

		intake, err := transfer(from.Store, to.Store, sent, sent, rapid.SampledFrom([]int{0, 200, batchedSnapshotBytes}).Draw(t, "room before files"))
		check(t, err)
		want("before the installation", contents(to.Store, cleared.Contains), oldInside)
		check(t, intake.Install(Installation{Replica: storedReplica(4), Dedup: new(peerpb.DedupPage), ClearTo: cleared.End, Absorbed: []keyspace.PartitionID{9}}))
		intake.Close()
		to.crash()

		want("inside", contents(to.Store, cleared.Contains), contents(from.Store, sent.Contains))
		want("outside", contents(to.Store, outside), oldOutside)
		if ids := to.Replicas(); !slices.Equal(ids, []keyspace.PartitionID{4}) || !to.Buried(9, 1) {
			t.Fatalf("the store has replicas %v, want 4, and 9 buried", ids)
		}
	})
}

func TestBadSnapshotIsRefusedAndLeavesNoFiles(t *testing.T) {
	from, to := newCrashable(t), newCrashable(t)
	b := from.NewBatch()
	b.Set("b", Record{Version: 1})
	b.Set("x", Record{Version: 1})
	b.Commit(false)
	intake, err := transfer(from.Store, to.Store, keyspace.UserRange, keyspace.Range{Start: "a", End: "c"}, 0)
	if err == nil {
		t.Error("a row outside the range was taken")
	}
	if intake.Add([]byte{5, 'd'}) == nil {
		t.Error("half a row was taken")
	}
	intake.Close()
	if names, _ := to.disk.List(to.Dir.Join(intakeDir)); len(names) > 0 {
		t.Errorf("left %v", names)
	}
}

func TestASmallSnapshotIsInstalledWithoutAFlush(t *testing.T) {
	from, to := newCrashable(t), newCrashable(t)
	setValue(from.Store, "k", "value")
	b := to.NewBatch()
	b.SetReplica(storedReplica(4))
	b.Commit(false)
	intake, err := transfer(from.Store, to.Store, keyspace.UserRange, keyspace.UserRange, batchedSnapshotBytes)
	check(t, err)
	defer intake.Close()
	check(t, intake.Install(Installation{Replica: storedReplica(4), Dedup: new(peerpb.DedupPage)}))
	if m := to.data.Metrics(); m.Ingest.Count > 0 || m.Total().TablesCount > 0 || m.MemTable.Count > 1 {
		t.Errorf("%d ingests left %d tables and %d memtables", m.Ingest.Count, m.Total().TablesCount, m.MemTable.Count)
	}
}
