package partition

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAWriteIsToldHowLongItWaitedForAnIntent(t *testing.T) {
	l := startLab(t, 1)
	leader := l.leader("a")
	leader.SetDeciders(silentDeciders{})
	l.prepare(&peerpb.Attempt{Id: 1, Stamp: 1}, "a")
	for key, held := range map[string]bool{"a": true, "b": false} {
		var waited time.Duration
		put, results := l.putOp(key, ""), make(chan *pb.Result, 1)
		if held {
			put.Deadline = time.Now().Add(100 * time.Millisecond).UnixNano()
		}
		at := operation.Position(put)
		leader.Find(at).Submit(put, at, &waited, func(result *pb.Result) { results <- result })
		if result := l.await(results); (result == waitedTooLong) != held || (waited > 0) != held {
			t.Errorf("the put of %s gave %v, and waited for %s", key, result, waited)
		}
	}
}
