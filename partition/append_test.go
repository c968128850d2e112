package partition

import (
	"testing"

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
			before := leader.owner("k").group.LastIndex()
			l.hung.Store(uint64(leader.id))
			results := leader.submit(l.putOp("k", "after"))
			for _, n := range followers {
				l.eventually("the follower has the entry", func() bool { return n.owner("k").group.LastIndex() > before })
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
