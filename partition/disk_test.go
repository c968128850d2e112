package partition

import (
	"sync/atomic"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestLeaderWhoseDiskHangsSendsItsWritersToItsSuccessor(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "before")
	l.settle("k")
	hung := l.leader("k")
	l.hung.Store(uint64(hung.id))
	if got := l.await(hung.submit(l.putOp("k", "stuck"))); got.Code != pb.Code_CODE_UNKNOWN {
		t.Errorf("the write that met the hung disk gave %v", got)
	}
	if got := l.await(hung.submit(l.putOp("k", "later"))); got.Code != pb.Code_CODE_MISROUTED {
		t.Errorf("a later write gave %v", got)
	}
	l.put("k", "after")
	successor := l.leader("k")
	l.eventually("the hung node names its successor", func() bool { return hung.owner("k").Route().Leader == successor.id })

	// Appends are turned away. Were they left waiting for raft, they would pile up.
	m := &peerpb.Message{Partition: uint64(first), FromReplica: 1, ToReplica: 1, Term: uint64(successor.owner("k").group.Term())}
	m.Body = &peerpb.Message_Append{Append: &peerpb.Append{PreviousIndex: born, PreviousTerm: 1}}
	if reply, err := successor.config.Transport.Call(t.Context(), hung.id, m); !reply.GetAnswer().GetAbsent() {
		t.Errorf("an append got %v, %v", reply, err)
	}
}

func TestFollowerThatIsStuckInAnAppendPassesReadsOn(t *testing.T) {
	l := startLab(t, 1, 2)
	l.tamper(hideCommit)
	l.put("k", "committed")
	leader, follower := l.leader("k"), l.followers("k")[0]
	var stuck atomic.Bool
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if n == follower && point == beforeAppend {
			stuck.Store(true)
			<-t.Context().Done()
		}
	}))
	leader.submit(l.putOp("k", "under way"))
	l.eventually("the follower is stuck", stuck.Load)
	if got := l.await(follower.submit(getOp("k"))); got.Code != pb.Code_CODE_MISROUTED {
		t.Errorf("the follower answered %v", got)
	}
}
