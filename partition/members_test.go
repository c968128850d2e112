package partition

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestReplicaAddedAfterASplitHasTheInheritedData(t *testing.T) {
	l := startLab(t, 1)
	op := l.putOp("z", "inherited")
	version := l.do(op).Version
	l.change("a", splitAt("m", 3))
	added := l.start(2)
	l.change("z", addLearner(2))
	l.change("z", promote(2))
	l.change("z", lead(2))
	if got := l.await(added.submit(getOp("z"))); string(got.Value) != "inherited" {
		t.Errorf("the new replica answered %v", got)
	}
	if again := l.do(op); again.Version != version {
		t.Errorf("a retry was applied again: %v", again)
	}
	l.wantAgreement("z")
}

func TestRemovedReplicaIsDeletedAndStaysDead(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "v")
	l.settle("k")
	n := l.followers("k")[0]
	before := l.leader("k").Routes()
	l.change("k", removal(n.id))
	n.Learn(l.leader("k").Routes())
	l.eventually("the replica is deleted", func() bool { return len(n.Statuses()) == 0 })
	l.crash(n)
	if n = l.start(n.id); n.addressee(first, 1) != nil || n.stored("k") != "" {
		t.Fatalf("a late message revived the replica, or its data is left: %q", n.stored("k"))
	}

	l.change("k", addLearner(n.id))
	l.change("k", promote(n.id))
	n.Learn(before) // old news does not remove its successor
	l.wantAgreement("k")
}

func TestReplicaRemovedWhileAwayFindsOutFromItsPeers(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "v")
	l.settle("k")
	n := l.followers("k")[0]
	l.crash(n)
	l.change("k", removal(n.id))
	n = l.start(n.id)
	l.eventually("the replica is deleted", func() bool { return n.config.Store.Buried(first, 1) })
}

func TestUnsafeChangesAreRefused(t *testing.T) {
	l := startLab(t, 1, 2)
	l.put("k", "v")
	leader := l.leader("k").id
	if got := l.try("k", splitAt("m", first)); !strings.Contains(got.Reason, "is taken") {
		t.Errorf("a split into an id in use gave %v", got)
	}
	l.change("k", addLearner(3)) // which never starts
	stale := removal(3)
	stale.Epoch = 1
	for want, request := range map[string]*peerpb.ChangeRequest{
		"at epoch 2, not 1":      stale,
		"already has a replica":  addLearner(3),
		"no voting replica":      lead(3),
		"has no learner":         promote(1),
		"has no replica":         removal(8),
		"must hand over first":   removal(leader),
		"still adding a replica": splitAt("m", 3),
		"names no change":        {},
	} {
		if got := l.try("k", request); got.Outcome == peerpb.ChangeResponse_OUTCOME_DONE || !strings.Contains(got.Reason, want) {
			t.Errorf("%v gave %v, want a refusal with %q", request, got, want)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	early := promote(3)
	early.Partition, early.Epoch = uint64(first), 2
	l.leader("k").Change(ctx, early)
	if routes := l.leader("k").Routes(); len(routes) != 1 || routes[0].Epoch != 2 {
		t.Errorf("after refusals and the promotion of an absent learner, there is %+v", routes)
	}
}

func TestAppendToAnAbsentPeerWaitsInsteadOfBackingOff(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "before")
	away := l.followers("k")[0]
	l.crash(away)
	l.put("k", "meanwhile")

	// Raft would wait up to ten seconds after a failure, so it must never see one.
	r, errs := l.leader("k").owner("k"), make(chan error, 1)
	go func() {
		request := &raft.AppendEntriesRequest{Term: uint64(r.term()), PrevLogEntry: born, PrevLogTerm: 1}
		errs <- outbox{r}.AppendEntries(serverID(keyspace.Replica{Node: away.id, ID: 1}), "", request, new(raft.AppendEntriesResponse))
	}()
	l.put("k", "last")
	back := l.start(away.id)
	l.check(<-errs)
	l.awaitStored(back, "k", "last")
	if back.Counters().Snapshots != 0 {
		t.Error("a short absence cost a snapshot")
	}
}

func TestEveryWriteIsAnsweredWhenAHostStops(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "v")
	n := l.leader("k")
	held, release := l.hold(beforeApply)
	defer release()
	committed := n.submit(l.putOp("k", "committed"))
	l.eventually("the write is committed", held.Load)
	queued := n.submit(l.putOp("k", "queued"))
	l.crash(n)
	if got := l.await(committed); got.Code != pb.Code_CODE_UNKNOWN {
		t.Errorf("the committed write gave %v", got)
	}
	if got := l.await(queued); got.Code != pb.Code_CODE_MISROUTED && got.Code != pb.Code_CODE_UNKNOWN {
		t.Errorf("the queued write gave %v", got)
	}
	release()
	l.start(1)
	l.wantValue("k", "committed")
}

func TestHandOverLeavesNoLeadership(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "v")
	l.settle("k")
	n := l.leader("k")
	n.HandOver(t.Context())
	if next := l.leader("k"); next == n {
		t.Error("the node still leads")
	}
	l.wantValue("k", "v")
}

func TestRemovalThatReachesNoOtherVoterLeavesThemAbleToElect(t *testing.T) {
	l := startLab(t, 1, 2, 3, 4)
	l.put("k", "v")
	l.settle("k")
	leader, leaving := l.leader("k"), l.followers("k")[0]
	var lost atomic.Int32
	l.tamper(func(to keyspace.NodeID, m *peerpb.Message) {
		isRemoval := func(entry *peerpb.LogEntry) bool { return raft.LogType(entry.Type) == raft.LogConfiguration }
		if to != leaving.id && slices.ContainsFunc(m.GetAppend().GetEntries(), isRemoval) {
			m.ToReplica = 0
			lost.Add(1)
		}
	})
	request := removal(leaving.id)
	request.Partition, request.Epoch = uint64(first), 1
	go leader.Change(t.Context(), request)
	l.eventually("the leader has tried several times", func() bool { return lost.Load() >= 8 })
	l.crash(leader)
	l.put("k", "after")
}

func TestLearnersPollHoldsUpNoVoter(t *testing.T) {
	l := startLab(t, 1)
	learner := l.start(2)
	l.change("k", addLearner(2))
	l.settle("k")
	var poll atomic.Pointer[peerpb.Vote]
	l.tamper(func(_ keyspace.NodeID, m *peerpb.Message) { poll.CompareAndSwap(nil, m.GetVote()) })
	l.eventually("the learner polls", func() bool { learner.owner("k").poll(); return poll.Load() != nil })
	if got := poll.Load(); got.LastIndex != 0 || got.LastTerm != 0 {
		t.Errorf("voters would yield to the poll %v, though its sender cannot lead", got)
	}
}

func TestChangeOfMembersOutlastsItsCaller(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "v")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var appends atomic.Int32
	l.onPoint.Store(new(func(_ *labNode, point CrashPoint) {
		if point == beforeAppend && appends.Add(1) == 2 { // the first is the barrier
			cancel()
			time.Sleep(100 * time.Millisecond)
		}
	}))
	request := addLearner(2)
	request.Partition, request.Epoch = uint64(first), 1
	if got := l.leader("k").Change(ctx, request); got.Outcome != peerpb.ChangeResponse_OUTCOME_DONE || ctx.Err() == nil {
		t.Errorf("the change gave %v, so the next could begin before it had landed", got)
	}
}
