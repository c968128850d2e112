package route

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func throttledFor(wait time.Duration, key string) *pb.Result {
	return &pb.Result{Code: pb.Code_CODE_THROTTLED, RetryAfter: int64(wait), Hint: &pb.Hint{
		Throttled: &pb.Throttled{Cause: pb.Throttled_CAUSE_RATE_LIMIT, Prefix: []byte(key), WholeKey: key != ""},
	}}
}

// asClient runs a story in virtual time, with a router that retries as a client's does.
func asClient(t *testing.T, answer func(*peerpb.Op) *pb.Result, story func(*testing.T, *Router)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := routerWith(t, func(op *peerpb.Op, done func(*pb.Result)) { done(answer(op)) })
		r.inClient = true
		story(t, r)
	})
}

func TestThrottledCallsWaitAsToldWithJitter(t *testing.T) {
	var seen sync.Map
	asClient(t, func(op *peerpb.Op) *pb.Result {
		if _, again := seen.LoadOrStore(op.Sequence, true); again {
			return new(pb.Result)
		}
		return throttledFor(time.Second, "other")
	}, func(t *testing.T, r *Router) {
		waits := map[time.Duration]bool{}
		for range 20 {
			began := time.Now()
			result := r.Do(t.Context(), put())
			took := time.Since(began)
			if waits[took] = true; result.Code != pb.Code_CODE_OK || took < time.Second || took > 1250*time.Millisecond {
				t.Errorf("got %v after %s", result, took)
			}
		}
		if len(waits) < 15 {
			t.Errorf("20 calls waited for only %d different times", len(waits))
		}
	})
}

func TestACallThatCannotWaitLongEnoughFailsAtOnce(t *testing.T) {
	for wait, timeout := range map[time.Duration]time.Duration{time.Second: time.Second / 2, time.Minute: time.Hour} {
		asClient(t, func(*peerpb.Op) *pb.Result { return throttledFor(wait, "other") }, func(t *testing.T, r *Router) {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			began := time.Now()
			if result := r.Do(ctx, put()); result.Code != pb.Code_CODE_THROTTLED || time.Since(began) > 0 {
				t.Errorf("told to wait %s with %s left: got %v after %s", wait, timeout, result, time.Since(began))
			}
		})
	}
}

func TestRetriesStayWithinTheBudget(t *testing.T) {
	const calls = 3000
	var attempts atomic.Int64
	asClient(t, func(*peerpb.Op) *pb.Result { attempts.Add(1); return throttledFor(200*time.Millisecond, "") }, func(t *testing.T, r *Router) {
		began := time.Now()
		var callers sync.WaitGroup
		for range calls {
			callers.Go(func() {
				if result := r.Do(t.Context(), put()); result.Code != pb.Code_CODE_THROTTLED {
					t.Errorf("got %v", result)
				}
			})
		}
		callers.Wait()
		most := budgetRetries + int64(budgetPerSecond*time.Since(began).Seconds())
		if retries := attempts.Load() - calls; retries < budgetRetries || retries > most {
			t.Errorf("%d retries, want %d to %d", retries, budgetRetries, most)
		}
	})
}

func TestOnlyCallsLikeTheRefusedOneAreHeldBack(t *testing.T) {
	asClient(t, func(op *peerpb.Op) *pb.Result {
		if op.Sequence == 1 {
			return throttledFor(time.Minute, "k")
		}
		return new(pb.Result)
	}, func(t *testing.T, r *Router) {
		r.Do(t.Context(), put())
		began := time.Now()
		r.Do(t.Context(), &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k2")})
		r.Do(t.Context(), &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t2", Key: []byte("k")})
		if took := time.Since(began); took > 0 {
			t.Errorf("other keys were held for %s", took)
		}
		if r.Do(t.Context(), put()); time.Since(began) != gateTime {
			t.Errorf("the refused key was held for %s, want %s", time.Since(began), gateTime)
		}
	})
}

func TestAnOperationCarriesItsCallsDeadline(t *testing.T) {
	var got int64
	asClient(t, func(op *peerpb.Op) *pb.Result { got = op.Deadline; return new(pb.Result) }, func(t *testing.T, r *Router) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if r.Do(ctx, put()); got != time.Now().Add(3*time.Second).UnixNano() {
			t.Errorf("the deadline is %s", time.Unix(0, got))
		}
	})
}
