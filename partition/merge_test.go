package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// startHalves returns two partitions on three nodes, with "a" in one and "z" in the other.
func startHalves(t *testing.T) *lab {
	l := startLab(t, 1, 2, 3)
	l.put("a", "left")
	l.change("a", splitAt("m", 3))
	l.put("z", "right")
	l.settle("a")
	l.settle("z")
	return l
}

func (l *lab) merge() *peerpb.ChangeRequest {
	return &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Merge{Merge: l.leader("z").owner("z").Route().Descriptor.Proto()}}
}

// wantSteady waits until every node has so many partitions, none of them in a merge.
func (l *lab) wantSteady(partitions int) {
	l.t.Helper()
	l.eventually(fmt.Sprintf("there are %d steady partitions", partitions), func() bool {
		return !slices.ContainsFunc(l.up(), func(n *labNode) bool {
			statuses := n.Statuses()
			return len(statuses) != partitions || slices.ContainsFunc(statuses, func(s Status) bool { return s.Frozen || s.Merging })
		})
	})
	l.wantValue("a", "left")
	l.wantValue("z", "right")
	l.put("z", "right")
}

func TestMergeThatCannotFreezeEveryReplicaIsGivenUp(t *testing.T) {
	l := startHalves(t)
	l.change("z", lead(l.leader("a").id))
	slow := l.followers("a")[0]
	stuck, release := context.WithCancel(t.Context())
	defer release()
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if n == slow && point == beforeFreeze {
			<-stuck.Done()
		}
	}))
	if got := l.try("a", l.merge()); got.Outcome != peerpb.ChangeResponse_OUTCOME_REFUSED || !strings.Contains(got.Reason, "given up") {
		t.Fatalf("the merge gave %v", got)
	}
	l.put("z", "right") // while the slow replica is still stuck
	release()
	l.wantSteady(2)

	l.change("a", l.merge())
	l.wantSteady(1)
	l.wantAgreement("z")
}

func TestMergeIsFinishedOrUndoneWhenTheLeftLeaderDies(t *testing.T) {
	for point, partitions := range map[CrashPoint]int{mergeBegun: 2, mergeFrozen: 2, beforeMerge: 1, afterMerge: 1} {
		t.Run(string(point), func(t *testing.T) {
			l := startHalves(t)
			victim := l.leader("a")
			l.crashAt(victim, point)
			if got := l.try("a", l.merge()); !victim.down.Load() {
				t.Fatalf("the merge never got that far: %v", got)
			}
			l.put("a", "left") // so the next leader has applied all that its predecessor committed
			l.wantSteady(partitions)
			l.start(victim.id)
			l.wantSteady(partitions)
			l.wantAgreement("a")
			l.wantAgreement("z")
		})
	}
}

func TestReplicaThatMissedAMergeTakesItByASnapshot(t *testing.T) {
	l := startHalves(t)
	victim := l.followers("a")[0]
	l.onPoint.Store(new(func(_ *labNode, point CrashPoint) {
		if point == mergeFrozen {
			l.crash(victim)
		}
	}))
	l.change("a", l.merge())
	l.outgrowLog("b")
	back := l.start(victim.id)
	l.wantSteady(1)
	l.wantAgreement("z")
	if back.Counters().Snapshots == 0 || !back.config.Store.Buried(3, 1) {
		t.Errorf("took %d snapshots; the frozen replica is buried: %t", back.Counters().Snapshots, back.config.Store.Buried(3, 1))
	}
}
