package partition

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// startDistantPair runs two nodes whose heartbeats show a slow network. change sees every message.
func startDistantPair(t *testing.T, change func(*peerpb.Message)) *lab {
	const roundTrip = 100 * time.Millisecond
	l := newLab(t, 1, 2)
	l.onFrame.Store(new(func(_ keyspace.NodeID, frame *peerpb.Frame) bool {
		if frame.Heartbeat.GetEcho() != 0 {
			frame.Heartbeat.Echo = max(1, frame.Heartbeat.Echo-int64(roundTrip))
		}
		for _, m := range frame.Messages {
			change(m)
		}
		return true
	}))
	l.start(1)
	l.start(2)
	l.eventually("the leader finds its follower distant, and the disks quick", func() bool {
		l.put("k", "v")
		gap := l.leader("k").owner("k").group.EntrySpacing()
		return gap > 0 && gap < roundTrip/4
	})
	return l
}

func TestDistantLeaderProposesBeforeEarlierEntriesCommit(t *testing.T) {
	l := startDistantPair(t, func(*peerpb.Message) {})
	leader, follower := l.leader("k"), l.followers("k")[0]
	release := make(chan struct{})
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if n == follower && point == beforeAppend {
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
	}))
	var results []<-chan *pb.Result
	for i := range 4 {
		before := leader.owner("k").group.LastIndex()
		results = append(results, leader.submit(l.putOp("k", fmt.Sprint(i))))
		l.eventually("the write is in the log", func() bool { return leader.owner("k").group.LastIndex() > before })
	}
	close(release)
	for i, result := range results {
		if got := l.await(result); got.Code != pb.Code_CODE_OK {
			t.Errorf("write %d gave %v", i, got)
		}
	}
	l.wantValue("k", "3")
	l.wantAgreement("k")
}

func TestDistantLeaderGivesALaterReadItsOwnRoundAtOnce(t *testing.T) {
	var checks atomic.Int32
	l := startDistantPair(t, func(m *peerpb.Message) {
		if m.GetTermCheck() == nil {
			return
		}
		if checks.Add(1) == 1 {
			m.Call = 0 // the first round gets no reply, and so stays under way
		} else {
			withhold(m)
		}
	})
	leader := l.leader("k")
	first := leader.submit(getOp("k"))
	l.eventually("the first round has begun", func() bool { return checks.Load() == 1 })
	if got := l.await(leader.submit(getOp("k"))); got.Code != pb.Code_CODE_MISROUTED || len(first) > 0 {
		t.Errorf("the later read gave %v; the first had ended: %t", got, len(first) > 0)
	}
}
