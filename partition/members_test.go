package partition

import (
	"context"
	"strings"
	"testing"
	"time"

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
	if n = l.start(n.id); n.topology.findOrStart(first, 1) != nil || n.stored("k") != "" {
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

func TestChangeOfMembersOutlastsItsCaller(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "v")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l.onPoint.Store(new(func(_ *labNode, point CrashPoint) {
		if point == beforeAppend {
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
