package storage

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// failer is a test or a run of a property.
type failer interface {
	Fatal(...any)
	Cleanup(func())
}

// crashable is a store on a disk that can lose power.
type crashable struct {
	*Store
	t    failer
	disk *vfs.MemFS
}

func optionsOn(disk vfs.FS) Options {
	return Options{Dir: "data", FS: disk, MemoryBytes: 8 << 20, Logger: slog.New(slog.DiscardHandler), Fatal: func(err error) { panic(err) }}
}

func newCrashable(t failer) *crashable {
	c := &crashable{t: t}
	c.open(vfs.NewCrashableMem())
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

func (c *crashable) open(disk *vfs.MemFS) {
	store, err := Open(optionsOn(disk))
	check(c.t, err)
	c.Store, c.disk = store, disk
}

// crash opens the store again, without what was not synced.
func (c *crashable) crash() {
	left := c.disk.CrashClone(vfs.CrashCloneCfg{})
	check(c.t, c.Close())
	c.open(left)
}

func check(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func TestCrashKeepsWhatWasSynced(t *testing.T) {
	s := newCrashable(t)
	for name, write := range map[keyspace.Address]func(*Batch){
		"synced":       func(b *Batch) { b.Commit(true) },
		"synced later": func(b *Batch) { b.Commit(false); s.Sync() },
	} {
		b := s.NewBatch()
		b.Set(name, Record{Version: 7})
		write(b)
		s.crash()
		if record, _ := s.Get(name); record.Version != 7 {
			t.Errorf("the record that was %s is lost", string(name))
		}
	}
	s.SetLocal("identity", []byte("me"))
	s.crash()
	if got := s.Local("identity"); string(got) != "me" {
		t.Errorf("the node's own record is %q", got)
	}
}

func TestTombstoneCoversEarlierReplicasOnlyAndTakesTheirLogs(t *testing.T) {
	s := newCrashable(t)
	for replica := keyspace.ReplicaID(3); replica <= 4; replica++ {
		s.Logs().OpenVotes(5, replica, 1)
		check(t, s.Logs().OpenLog(5, replica).StoreLog(&raft.Log{Index: 11, Term: 1}))
	}
	b := s.NewBatch()
	b.Bury(5, 3)
	b.Commit(true)
	s.crash()
	s.DropLogs()
	if !s.Buried(5, 2) || !s.Buried(5, 3) || s.Buried(5, 4) || s.Buried(6, 3) {
		t.Error("the tombstone does not cover just replicas up to 3 of partition 5")
	}
	if buried, later := s.Logs().OpenLog(5, 3).Bytes(), s.Logs().OpenLog(5, 4).Bytes(); buried != 0 || later == 0 {
		t.Errorf("the buried replica has %d bytes of log, and its successor %d", buried, later)
	}
}
