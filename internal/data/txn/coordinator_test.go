package txn

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var startOver = operation.Refusal(pb.Code_CODE_START_OVER, "start over")

func TestASenderHearsOfALastingRefusalInTime(t *testing.T) {
	inTheWay := operation.Refusal(pb.Code_CODE_BUSY, "something is in the way")
	for name, test := range map[string]struct {
		op      *peerpb.Op
		refused peerpb.TxnStep_Kind
	}{
		"a prepare":           {txnOf(pb.Kind_KIND_PUT, "a", "x"), peerpb.TxnStep_KIND_PREPARE},
		"a reading":           {txnOf(pb.Kind_KIND_GET, "a", "x"), peerpb.TxnStep_KIND_READ},
		"a reading's prepare": {txnOf(pb.Kind_KIND_GET, "a", "x"), peerpb.TxnStep_KIND_PREPARE},
		"a reading's decide":  {txnOf(pb.Kind_KIND_GET, "a", "x"), peerpb.TxnStep_KIND_DECIDE},
	} {
		for _, left := range []time.Duration{400 * time.Millisecond, 4 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				c := scripted(t, func(op *peerpb.Op) *pb.Result {
					switch op.Step.Kind {
					case test.refused:
						return inTheWay
					case peerpb.TxnStep_KIND_READ:
						return startOver
					}
					return found(op, 1)
				})
				began := time.Now()
				test.op.Deadline = began.Add(left).UnixNano()
				if got := coordinate(c, test.op); got.Message != inTheWay.Message || time.Since(began) >= min(left, 2*retryTime) {
					t.Errorf("%s with %s left: got %v after %s", name, left, got, time.Since(began))
				}
			})
		}
	}
}

func TestNoPrepareIsLeftWaitingWhenItsCoordinatorAnswers(t *testing.T) {
	for _, op := range []*peerpb.Op{txnOf(pb.Kind_KIND_PUT, "a", "x"), txnOf(pb.Kind_KIND_GET, "a", "x")} {
		synctest.Test(t, func(t *testing.T) {
			var waiting atomic.Int32
			c := withAttempt(t, func(step *peerpb.Op, done func(*pb.Result)) {
				if step.Step.Kind != peerpb.TxnStep_KIND_PREPARE {
					done(startOver)
					return
				}
				if left := time.Until(time.Unix(0, step.Deadline)); left <= 0 || left > stepTimeout {
					t.Errorf("a prepare may wait for %s", left)
				}
				waiting.Add(1)
				time.AfterFunc(2100*time.Millisecond, func() { // about as long as a leader lets a write wait
					waiting.Add(-1)
					done(operation.Refusal(pb.Code_CODE_BUSY, "the key is held"))
				})
			})
			op.Deadline = time.Now().Add(30 * time.Second).UnixNano()
			if got := coordinate(c, op); got.Code != pb.Code_CODE_BUSY || waiting.Load() > 0 {
				t.Errorf("%s got %v while %d of its prepares were waiting", op.Kind, got, waiting.Load())
			}
		})
	}
}

func TestARecallThatStartsOverIsMadeAgain(t *testing.T) {
	first := &pb.Result{Repeated: true}
	for _, keys := range [][]string{{"a", "b"}, {"a", "x"}} {
		recalls := 0
		c := scripted(t, func(op *peerpb.Op) *pb.Result {
			if op.Step.Kind != peerpb.TxnStep_KIND_RECALL {
				return operation.Refusal(pb.Code_CODE_DISK_FULL, "no room")
			}
			if recalls++; recalls == 1 {
				return startOver
			}
			return first
		})
		op := txnOf(pb.Kind_KIND_PUT, keys...)
		op.RequestId = "again"
		if got := coordinate(c, op); got != first {
			t.Errorf("a repeat on %v got %v in place of its first result", keys, got)
		}
	}
}

func TestAPartitionThatIsDownLeavesRoomForTheEndingsOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := scripted(t, func(op *peerpb.Op) *pb.Result {
			if string(op.Key) == "a" {
				return nil
			}
			return new(pb.Result)
		})
		resolves, ended := c.finisher.resolves, false
		resolves.add(slices.Repeat([]ending{{Ending: &peerpb.Ending{Address: []byte(address("a"))}}}, 2*maxWaitingEndings)...)
		resolves.add(ending{Ending: &peerpb.Ending{Address: []byte(address("x"))}, done: func() { ended = true }})
		if synctest.Wait(); !ended || resolves.count > maxPartitionEndings {
			t.Fatalf("%d endings wait, and the other partition's has been applied: %t", resolves.count, ended)
		}
	})
}
