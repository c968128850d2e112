package model

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

func TestAPartitionIsNotTakenForEmptyWhileItsNewLeaderCountsIt(t *testing.T) {
	history, snapshot := NewHistory(), twoPartitions()
	snapshot.Nodes[3].DiskBytes, snapshot.Nodes[3].FreeBytes = 1<<30, 100<<20
	snapshot.Partitions[0].SizeBytes = 200 << 20
	c, _ := history.Begin(snapshot, placement.DefaultPolicy())
	copyTime := c.CopyTime(c.Owner("a"))

	snapshot.Now = snapshot.Now.Add(time.Second)
	snapshot.Partitions[0].Leader, snapshot.Partitions[0].SizeBytes = 2, 0
	c, _ = history.Begin(snapshot, placement.DefaultPolicy())
	p := c.Owner("a")
	if p.IsSmall() || c.CopyTime(p) != copyTime {
		t.Errorf("its copy is expected to take %s, and was %s", c.CopyTime(p), copyTime)
	}
	if ReplicaMove(p, c.Node(1), c.Node(4)).IsAllowed() {
		t.Error("it may move to a disk that has no room for it")
	}
}
