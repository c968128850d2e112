package route

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAHungAttemptDoesNotUseUpTheDeadline(t *testing.T) {
	type answer struct {
		after  time.Duration
		result *pb.Result
	}
	var (
		ok     = new(pb.Result)
		full   = &pb.Result{Code: pb.Code_CODE_DISK_FULL, RetryAfter: 1e8}
		tooOld = &pb.Result{Code: pb.Code_CODE_BAD_STAMP, Stamp: 1}
		hung   = answer{}
	)
	for name, c := range map[string]struct {
		op      *peerpb.Op
		timeout time.Duration
		script  []answer // the last one repeats
		want    pb.Code
		within  time.Duration
	}{
		"a second attempt answers a read":         {get(nil), time.Minute, []answer{hung, {0, ok}}, pb.Code_CODE_OK, attemptTimeout + maxBackoff},
		"a short deadline leaves time for one":    {put(), 2 * time.Second, []answer{hung, {0, ok}}, pb.Code_CODE_OK, time.Second + maxBackoff},
		"a slow attempt still counts":             {put(), time.Minute, []answer{{20 * time.Second, ok}}, pb.Code_CODE_OK, 20 * time.Second},
		"the hung attempt may yet apply":          {put(), 5 * time.Second, []answer{hung, {0, noLeader}}, pb.Code_CODE_UNKNOWN, 5 * time.Second},
		"so a refusal settles nothing":            {put(), 5 * time.Second, []answer{hung, {0, full}}, pb.Code_CODE_UNKNOWN, 5 * time.Second},
		"and the write gets no new stamp":         {put(), time.Minute, []answer{hung, {0, tooOld}, {0, ok}}, pb.Code_CODE_UNKNOWN, 3 * time.Second},
		"until that attempt has been refused too": {put(), time.Minute, []answer{{3 * time.Second, full}, {0, full}}, pb.Code_CODE_DISK_FULL, 4 * time.Second},
		"a call without a deadline ends":          {put(), 0, []answer{hung}, pb.Code_CODE_UNKNOWN, defaultTimeout + 2*longestAttempt},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sent []*peerpb.Op
				r := routerWith(t, func(op *peerpb.Op, done func(*pb.Result)) {
					a := c.script[min(len(sent), len(c.script)-1)]
					if sent = append(sent, op); a != hung {
						time.AfterFunc(a.after, func() { done(a.result) })
					}
				})
				ctx, cancel := t.Context(), func() {}
				if c.timeout > 0 {
					ctx, cancel = context.WithTimeout(ctx, c.timeout)
				}
				defer cancel()
				began := time.Now()
				if got := r.Do(ctx, c.op); got.Code != c.want || time.Since(began) > c.within {
					t.Errorf("got %v after %s, want %s within %s", got, time.Since(began), c.want, c.within)
				}
				for _, op := range sent {
					if op.Sequence != sent[0].Sequence || op.Stamp != sent[0].Stamp {
						t.Fatalf("%v was retried as %v", sent[0], op)
					}
				}
			})
		})
	}
}

func TestASlowClusterIsNotSentEverythingTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls, slowness = 3 * budgetRetries, 5 * time.Second
		var attempts atomic.Int64
		r := routerWith(t, func(_ *peerpb.Op, done func(*pb.Result)) {
			attempts.Add(1)
			time.AfterFunc(slowness, func() { done(new(pb.Result)) })
		})
		var callers sync.WaitGroup
		for range calls {
			callers.Go(func() {
				if got := r.Do(t.Context(), put()); got.Code != pb.Code_CODE_OK {
					t.Errorf("got %v", got)
				}
			})
		}
		callers.Wait()
		if extra := attempts.Load() - calls; extra > budgetRetries+budgetPerSecond*int64(slowness.Seconds()) {
			t.Errorf("%d attempts were sent beside the first ones", extra)
		}
	})
}

func TestACallThatRunsOutOfTimeNamesItsLastRefusal(t *testing.T) {
	inTheWay := &pb.Result{Code: pb.Code_CODE_BUSY, Message: "something is in the way"}
	for name, test := range map[string]struct {
		op *peerpb.Op
		// The attempts after the script's get no answer.
		script []*pb.Result
		want   pb.Code
	}{
		"a read":           {get(nil), []*pb.Result{inTheWay}, pb.Code_CODE_UNREACHABLE},
		"a write":          {put(), []*pb.Result{inTheWay}, pb.Code_CODE_UNKNOWN},
		"a write in doubt": {put(), []*pb.Result{{Code: pb.Code_CODE_UNKNOWN}, inTheWay, {Code: pb.Code_CODE_EXPIRED}}, pb.Code_CODE_UNKNOWN},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := routerWith(t, func(_ *peerpb.Op, done func(*pb.Result)) {
				if len(test.script) > 0 {
					done(test.script[0])
					test.script = test.script[1:]
				}
			})
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if got := r.Do(ctx, test.op); got.Code != test.want || strings.Count(got.Message, inTheWay.Message) != 1 {
				t.Errorf("%s got %v", name, got)
			}
		})
	}
}

func TestTheLastRetryLeavesNoWriteInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := []pb.Code{pb.Code_CODE_BUSY, pb.Code_CODE_BAD_STAMP, pb.Code_CODE_UNKNOWN, pb.Code_CODE_BUSY, pb.Code_CODE_OK}
		r := routerWith(t, func(_ *peerpb.Op, done func(*pb.Result)) {
			done(&pb.Result{Code: script[0]})
			script = script[1:]
		})
		ctx := WithLastRetry(t.Context(), time.Now().Add(-time.Second))
		for _, want := range []pb.Code{pb.Code_CODE_BUSY, pb.Code_CODE_OK} {
			if got := r.Do(ctx, put()); got.Code != want {
				t.Fatalf("got %v, want %s", got, want)
			}
		}
	})
}
