package partition

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Anything may sync the store while a replica works out the gap. What reaches the disk
// then must not count the entry as applied, or the span would be missing there for good.
func TestReplicaThatCrashesWhileBucketingGetsTheSpan(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("a", "old")
	l.settle("a")
	victim := l.followers("a")[0]
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if n == victim && point == beforeBucket {
			n.config.Store.Sync()
			l.crash(n)
		}
	}))
	bucket := &peerpb.Bucket{Start: []byte(address("m")), End: []byte(address("z")), Lanes: 4}
	l.change("a", &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Bucket{Bucket: bucket}})
	l.eventually("the follower has crashed", func() bool { return len(l.up()) == 2 })

	back := l.start(victim.id)
	l.settle("a")
	if spans := back.owner("a").Route().Spans; len(spans) != 1 {
		t.Errorf("the replica came back with the spans %v", spans)
	}
	l.wantAgreement("a")
}
