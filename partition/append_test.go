package partition

import (
	"testing"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestLeaderReplicatesBesideItsSyncButCommitsOnlyAfterIt(t *testing.T) {
	for name, voters := range map[string][]keyspace.NodeID{"alone": {1}, "with a follower": {1, 2}} {
		t.Run(name, func(t *testing.T) {
			l := startLab(t, voters...)
			l.put("k", "before")
			l.settle("k")
			leader, followers := l.leader("k"), l.followers("k")
			before := leader.owner("k").raft().LastIndex()
			l.hung.Store(uint64(leader.id))
			results := leader.submit(l.putOp("k", "after"))
			for _, n := range followers {
				l.eventually("the follower has the entry", func() bool { return n.owner("k").raft().LastIndex() > before })
			}
			// It gives up on its disk after seconds, which is ample for a wrong commit.
			if got := l.await(results); got.Code != pb.Code_CODE_UNKNOWN || leader.stored("k") != "before" {
				t.Fatalf("with the leader's sync hanging, the write gave %v and the key is %q", got, leader.stored("k"))
			}
			l.hung.Store(0)
			l.eventually("the write is applied", func() bool { return leader.stored("k") == "after" })
		})
	}
}

// Raft's goroutines run before NewRaft has returned, so they may append before the replica has its group.
func TestLogStoresWhatRaftAppendsWhileItIsBeingStarted(t *testing.T) {
	l := newLab(t)
	store := l.openStore(1)
	defer func() { l.check(store.Close()) }()
	log := &replicaLog{Log: store.OpenLog(first, 1), replica: &Replica{host: new(Host)}}

	l.check(log.StoreLogs([]*raft.Log{{Index: 1, Term: 1, Type: raft.LogCommand, Data: []byte("melon")}}))
	if log.early.Load() != nil {
		t.Error("the append returned before its sync")
	}
	var stored raft.Log
	if err := log.GetLog(1, &stored); err != nil || string(stored.Data) != "melon" {
		t.Errorf("the log has %q (%v)", stored.Data, err)
	}
}
