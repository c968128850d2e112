package partition

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const smallLogBytes = 64 << 10

// outgrowLog writes a few large entries, and waits until every log is cut down again.
func (l *lab) outgrowLog(key string) {
	l.t.Helper()
	for range 8 {
		l.put(key, strings.Repeat("v", smallLogBytes/4))
	}
	for _, n := range l.up() {
		n.Tune(Tuning{LogLimitBytes: smallLogBytes})
	}
	l.settle(key)
	l.eventually("the logs are within their limit", func() bool {
		return !slices.ContainsFunc(l.up(), func(n *labNode) bool { return n.owner(key).group.Log.Bytes() > smallLogBytes })
	})
}

func TestLogIsTruncatedByBytesOnlyOnceItsEffectsAreSynced(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "early")
	l.outgrowLog("filler")
	l.put("last", "v") // which syncs the truncation
	l.crash(l.leader("k"))
	l.start(1)
	l.wantValue("k", "early")
	l.wantValue("last", "v")
}

func TestReplicaThatMissedASplitTakesBothHalvesBySnapshots(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("y", "deleted meanwhile")
	l.put("z", "inherited")
	l.settle("z")
	away := l.followers("z")[0]
	away.config.Store.Sync()
	l.crash(away)
	l.change("a", splitAt("m", 3))
	deletion := l.putOp("y", "")
	deletion.Kind = pb.Kind_KIND_DELETE
	l.do(deletion)
	l.outgrowLog("a")

	back := l.start(away.id)
	l.wantAgreement("a")
	l.wantAgreement("z")
	if back.Counters().Snapshots < 2 || back.stored("y") != "" || back.stored("z") != "inherited" {
		t.Errorf("after %d snapshots, y is %q and z is %q", back.Counters().Snapshots, back.stored("y"), back.stored("z"))
	}
}

// logHolds reports whether a text is in any entry of the log of a key's partition.
func (n *labNode) logHolds(key, text string) bool {
	log := n.owner(key).group.Log
	first, _ := log.FirstIndex()
	for entry := range consensus.Tail(log, keyspace.Index(first)-1, 0) {
		if strings.Contains(string(entry.Data), text) {
			return true
		}
	}
	return false
}

func TestValuesLeaveTheLogsOfAnIdlePartition(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	retain := func(forAbsent time.Duration) {
		for _, n := range l.up() {
			n.Tune(Tuning{LogRetention: time.Millisecond, AbsentLogRetention: forAbsent})
		}
	}
	gone := func(text string) bool {
		return !slices.ContainsFunc(l.up(), func(n *labNode) bool { return n.logHolds("k", text) })
	}
	l.put("k", "first secret")
	l.settle("k")
	if gone("first secret") {
		t.Fatal("the value is not found in the logs")
	}
	retain(time.Hour)
	l.eventually("the last value has left all logs", func() bool { return gone("first secret") })

	away := l.followers("k")[0]
	l.crash(away)
	l.put("k", "second secret")
	leader := l.leader("k").owner("k")
	written := leader.state.Load().Applied
	l.eventually("the entry is old", func() bool { return leader.state.Load().Applied > written })
	if gone("second secret") {
		t.Error("the log was not kept for the replica that is away")
	}
	retain(time.Millisecond)
	l.eventually("the logs are no longer kept for it", func() bool { return gone("second secret") })
	back := l.start(away.id)
	l.eventually("it has caught up", func() bool { return back.stored("k") == "second secret" })
}
