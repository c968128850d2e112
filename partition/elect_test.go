package partition

import (
	"sync/atomic"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestLeaderWithoutAMajorityStepsDownInItsTermAndAnswersItsWriters(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "before")
	l.settle("k")
	leader, followers := l.leader("k"), l.followers("k")
	r := leader.owner("k")
	term := r.group.Term()

	var sent atomic.Bool
	l.tamper(func(_ keyspace.NodeID, m *peerpb.Message) {
		if len(m.GetAppend().GetEntries()) > 0 {
			m.ToReplica = 0 // nobody takes it
			sent.Store(true)
		}
	})
	result := leader.submit(l.putOp("k", "stranded"))
	l.eventually("the write is in the log", sent.Load)
	for _, n := range followers {
		l.crash(n)
	}
	if got := l.await(result); got.Code != pb.Code_CODE_UNKNOWN {
		t.Errorf("the write gave %v", got)
	}
	if r.Leading() || r.group.Term() != term {
		t.Errorf("it leads: %t; its term went from %d to %d", r.Leading(), term, r.group.Term())
	}
}

func TestWritesGoOnAfterAHandOverWhoseElectionNeverArrives(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "before")
	l.settle("k")
	leader, target := l.leader("k"), l.followers("k")[0]
	term := leader.owner("k").group.Term()

	// The target seems to agree, and does nothing.
	var asked atomic.Uint64
	l.tamper(func(to keyspace.NodeID, m *peerpb.Message) {
		if m.GetTimeoutNow() != nil {
			m.Term = 0
			asked.Store(m.Call)
		} else if to == leader.id && m.Reply && m.Call == asked.Load() {
			m.GetAnswer().Ok = true
		}
	})
	l.try("k", lead(target.id))
	l.put("k", "after")
	if now := l.leader("k").owner("k").group.Term(); asked.Load() == 0 || now <= term {
		t.Errorf("the target was asked: %t; the term went from %d to %d", asked.Load() != 0, term, now)
	}
}

func TestReadsGoOnAfterAHandOverThatIsNeverAnswered(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "v")
	l.settle("k")
	leader := l.leader("k")
	term := leader.owner("k").group.Term()
	l.tamper(func(_ keyspace.NodeID, m *peerpb.Message) {
		if m.GetTimeoutNow() != nil {
			m.Term, m.Call = 0, 0
		}
	})
	if got := l.try("k", lead(l.followers("k")[0].id)); got.Outcome == peerpb.ChangeResponse_OUTCOME_DONE {
		t.Fatalf("the hand-over gave %v", got)
	}
	l.wantValue("k", "v")
	if now := leader.owner("k").group.Term(); now != term {
		t.Errorf("the leader did not keep its term %d, and is in %d", term, now)
	}
}
