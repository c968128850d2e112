package raftlog

import (
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

func TestAppendsDuringASyncShareTheNextAndAreDurableOnlyThen(t *testing.T) {
	disk, asked, release := vfs.NewCrashableMem(), make(chan struct{}), make(chan struct{})
	var holding atomic.Bool
	db, err := pebble.Open("", &pebble.Options{Logger: quietLogger{pebble.DefaultLogger}, FS: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if holding.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			asked <- struct{}{}
			<-release
		}
		return nil
	}))})
	check(t, err)
	c := &crashable{Engine: NewEngine(&engine.DB{DB: db, Must: func(err error) { check(t, err) }}), t: t, disk: disk}
	defer func() { check(t, c.db.Close()) }()
	var synced []<-chan struct{}
	appendTo := func(id keyspace.PartitionID) {
		c.OpenLog(id, 1).BeginLogs([]*raft.Log{{Index: 1, Term: 1}}, func(done <-chan struct{}) { synced = append(synced, done) })
	}

	const partitions = 5
	holding.Store(true)
	appendTo(0)
	<-asked
	for id := keyspace.PartitionID(1); id < partitions; id++ {
		appendTo(id)
	}
	release <- struct{}{}
	<-synced[0]
	<-asked
	afterFirst := c.Synced()
	for _, done := range synced[1:] {
		select {
		case <-done:
			t.Error("an append counts as durable through a sync that began before it")
		default:
		}
	}
	holding.Store(false)
	release <- struct{}{}
	c.AwaitSyncs()
	if counts := c.SyncCounts(); counts != (SyncCounts{Writes: partitions, Syncs: 2}) || c.Synced() != afterFirst+partitions-1 || c.Stalled() != 0 {
		t.Errorf("%+v; synced up to %d and then %d; stalled for %s", counts, afterFirst, c.Synced(), c.Stalled())
	}
	c.crash()
	for id := range keyspace.PartitionID(partitions) {
		if last, _ := c.OpenLog(id, 1).Last(); last != 1 {
			t.Errorf("partition %d has lost its entry", id)
		}
	}
}
