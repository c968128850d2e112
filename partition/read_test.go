package partition

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// withhold makes a replica deny a confirmation, as one in a later term would.
func withhold(m *peerpb.Message) {
	for _, question := range m.GetTermCheck().GetGroups() {
		question.Term = 0
	}
}

// hideCommit leaves followers to learn of a commit only by asking. Appends with entries
// are changed too, since a slow follower may be sent an entry that has already committed.
func hideCommit(_ keyspace.NodeID, m *peerpb.Message) {
	if heartbeat := m.GetGroupHeartbeat(); heartbeat != nil {
		heartbeat.Commit = 0
	}
	if a := m.GetAppend(); a != nil {
		a.Commit = 0
	}
}

func TestLearnerDoesNotConfirmARead(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.start(4)
	l.put("k", "v")
	l.change("k", addLearner(4))
	l.settle("k")
	l.wantValue("k", "v")
	l.tamper(func(to keyspace.NodeID, m *peerpb.Message) {
		if to != 4 {
			withhold(m)
		}
	})
	if got := l.await(l.leader("k").submit(getOp("k"))); got.Code != pb.Code_CODE_MISROUTED {
		t.Errorf("with only a learner behind it, the leader answered %v", got)
	}
}

func TestReplyThatWasUnderWayDoesNotConfirmALaterRead(t *testing.T) {
	l := startLab(t, 1, 2)
	l.put("k", "v")
	leader, later := l.leader("k"), make(chan (<-chan *pb.Result), 1)
	var replied atomic.Bool
	l.tamper(func(_ keyspace.NodeID, m *peerpb.Message) {
		if replied.Load() {
			withhold(m)
		} else if len(m.GetAnswer().GetConfirmed()) > 0 {
			replied.Store(true)
			later <- leader.submit(getOp("k"))
		}
	})
	if got := l.await(leader.submit(getOp("k"))); string(got.Value) != "v" || !replied.Load() {
		t.Fatalf("the first read gave %v; a voter confirmed it: %t", got, replied.Load())
	}
	if got := l.await(<-later); got.Code != pb.Code_CODE_MISROUTED {
		t.Errorf("the later read gave %v", got)
	}
}

func TestNewLeaderReadsOnlyOnceItHasCommitted(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.tamper(hideCommit)
	l.put("k", "old")
	l.put("k", "new")
	old := l.leader("k")
	for _, n := range l.followers("k") {
		l.eventually("a follower has the write", func() bool { return n.owner("k").group.LastIndex() == old.owner("k").group.LastIndex() })
	}
	_, release := l.hold(afterAppend) // so that the next leader's first entry cannot commit
	l.crash(old)
	successor := l.leader("k")
	if successor.stored("k") == "new" {
		t.Fatal("the successor has applied the write already, so this proves nothing")
	}
	read := successor.submit(getOp("k"))
	time.AfterFunc(200*time.Millisecond, release)
	if got := l.await(read); got.Code == pb.Code_CODE_OK && string(got.Value) != "new" {
		t.Errorf("the new leader answered %v", got)
	}
	l.wantValue("k", "new")
}

func TestFollowerReadNeedsNoCommitTimer(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.tamper(hideCommit)
	for _, value := range []string{"one", "two", "three"} {
		l.put("k", value)
		follower := l.followers("k")[0]
		before := follower.Counters().FollowerReads
		var got *pb.Result
		l.eventually("the follower answers", func() bool { got = l.await(follower.submit(getOp("k"))); return operation.Final(got) })
		if string(got.Value) != value || follower.Counters().FollowerReads != before+1 {
			t.Fatalf("the follower answered %v, want %q, and counts %+v", got, value, follower.Counters())
		}
	}
}

func TestFollowerThatCannotCatchUpRefusesReads(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "old")
	l.settle("k")
	slow := l.followers("k")[0]
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if n == slow && point == beforeApply {
			<-t.Context().Done()
		}
	}))
	l.put("k", "new")
	if got := l.await(slow.submit(getOp("k"))); got.Code != pb.Code_CODE_MISROUTED {
		t.Errorf("the follower answered %v", got)
	}
}
