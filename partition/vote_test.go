package partition

import (
	"sync"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Losing its first election would leave a split's child without a leader for most of a second.
func TestVoterThatWasBrieflyAbsentIsAskedAgainInTheSameTerm(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("a", "1")
	var mu sync.Mutex
	asked := map[keyspace.NodeID]bool{}
	l.tamper(func(to keyspace.NodeID, m *peerpb.Message) {
		mu.Lock()
		defer mu.Unlock()
		if m.Partition == 9 && m.GetVote().GetStage() == peerpb.Vote_STAGE_VOTE {
			if !asked[to] {
				m.Partition, m.ToReplica = uint64(keyspace.FirstPartition), 0 // an id that no replica has
			}
			asked[to] = true
		}
	})
	l.change("a", splitAt("m", 9))
	l.put("z", "1")
	if term := l.leader("z").owner("z").group.Term(); term != 2 {
		t.Fatalf("the child's first leader has term %d, not 2", term)
	}
}
