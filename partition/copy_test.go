package partition

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestALeaderSendsTheSnapshotThatAFollowerIsStuckOn(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	for _, key := range pieceKeys {
		l.put(key, strings.Repeat("v", leastDelegatedBytes/3))
	}
	l.settle("a")
	leader := l.leader("a")
	leader.Tune(Tuning{CopyGrace: 100 * time.Millisecond})
	l.eventually("its size is known", func() bool { status, _ := leader.status(first); return status.SizeBytes >= leastDelegatedBytes })
	var stuck atomic.Bool
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if point == sendingSnapshot && n != leader {
			stuck.Store(true)
			<-t.Context().Done()
		}
	}))
	l.start(4)
	l.eventually("all nodes are linked to the new one", func() bool {
		return !slices.ContainsFunc(l.up(), func(n *labNode) bool { return n.id != 4 && !n.config.Transport.Alive(4) })
	})
	l.change("a", addLearner(4))
	l.eventually("a follower is stuck", stuck.Load)
	l.change("a", promote(4))
	l.wantAgreement("a")
}
