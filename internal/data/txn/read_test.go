package txn

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestWhatASecondReadingAsksFor(t *testing.T) {
	// state is the other partition, with its one key.
	type state struct {
		index, version uint64
		atRest         bool
		ttl            time.Duration
	}
	for name, test := range map[string]struct {
		before, after state
		// keysAsked has the number of keys in each step after the first.
		keysAsked []int
		want      pb.Code
	}{
		"at rest":                   {state{1, 1, true, 0}, state{1, 1, true, 0}, []int{0}, pb.Code_CODE_OK},
		"another key is written":    {state{1, 1, true, 0}, state{2, 1, false, 0}, []int{0, 1}, pb.Code_CODE_OK},
		"the key is written":        {state{1, 1, true, 0}, state{2, 2, false, 0}, []int{0, 1}, pb.Code_CODE_START_OVER},
		"busy":                      {state{1, 1, false, 0}, state{2, 1, false, 0}, []int{1}, pb.Code_CODE_OK},
		"an intent's owner commits": {state{1, 1, false, 0}, state{1, 2, false, 0}, []int{1}, pb.Code_CODE_START_OVER},
		"the key expires soon":      {state{1, 1, true, time.Second}, state{1, 1, true, time.Second}, []int{1}, pb.Code_CODE_OK},
		"the key expires late":      {state{1, 1, true, time.Hour}, state{1, 1, true, time.Hour}, []int{0}, pb.Code_CODE_OK},
	} {
		var keysAsked []int
		now, other := time.Now(), test.before
		c := scripted(t, func(op *peerpb.Op) *pb.Result {
			if op.Step.Atomic {
				other = test.after
				return found(op, 7)
			}
			if op.Step.Since != nil {
				keysAsked = append(keysAsked, len(op.Calls))
			}
			result := found(op, other.version)
			if other.ttl != 0 && len(op.Calls) > 0 {
				result.Results[0].ExpireTime = now.Add(other.ttl).UnixNano()
			}
			result.Found = other.atRest
			result.Value, _ = (&peerpb.ReadMark{Index: other.index}).MarshalVT()
			return result
		})
		got := c.readUnlogged(t.Context(), newPlan(c.Router.Directory(), txnOf(pb.Kind_KIND_GET, "a", "x")))
		if got.Code != test.want || !slices.Equal(keysAsked, test.keysAsked) || got.Code == pb.Code_CODE_OK && (got.Results[0].Version != 7 || got.Results[1].Version != 1) {
			t.Errorf("%s: got %v after asking for %v keys", name, got, keysAsked)
		}
	}
}

func TestASlowReadingStillTakesIntentsAndKeepsItsAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stamp, acceptedStamp = 42, 43
		var ages []int64
		c := scripted(t, func(op *peerpb.Op) *pb.Result {
			switch op.Step.Kind {
			case peerpb.TxnStep_KIND_READ:
				time.Sleep(2 * retryTime)
				return startOver
			case peerpb.TxnStep_KIND_DECIDE:
				if ages = append(ages, op.Step.Attempt.Stamp); op.Stamp != acceptedStamp {
					return &pb.Result{Code: pb.Code_CODE_BAD_STAMP, Stamp: acceptedStamp}
				}
			}
			return found(op, 1)
		})
		op := txnOf(pb.Kind_KIND_GET, "a", "x")
		op.Stamp = stamp
		if got := coordinate(c, op); got.Code != pb.Code_CODE_OK || !slices.Equal(ages, []int64{stamp, acceptedStamp}) {
			t.Fatalf("got %v after attempts of the ages %v", got, ages)
		}
	})
}
