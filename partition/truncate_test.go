package partition

import (
	"slices"
	"strings"
	"testing"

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
		return !slices.ContainsFunc(l.up(), func(n *labNode) bool { return n.owner(key).log.Bytes() > smallLogBytes })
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
