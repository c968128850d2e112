package route

import (
	"context"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// lonely is a node with no peers and no replicas.
type lonely struct{}

func (lonely) Conn(keyspace.NodeID) (grpc.ClientConnInterface, error)     { return nil, errDown }
func (lonely) Forward(keyspace.NodeID, *peerpb.Op, func(*pb.Result)) bool { return false }
func (lonely) Alive(keyspace.NodeID) bool                                 { return false }
func (lonely) Addresses() map[keyspace.NodeID]string                      { return nil }

func routerWith(t *testing.T, attempt Attempt) *Router {
	r := New(Config{Self: 1, Peers: lonely{}, Clock: clock.New(nil)})
	r.SetLocal(nil, attempt, NewHotKeys(HotKeysConfig{}))
	t.Cleanup(r.Close)
	return r
}

func put() *peerpb.Op { return &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k")} }

func TestNotAppliedIsSaidOnlyWhenNoAttemptCanApply(t *testing.T) {
	var (
		ok        = new(pb.Result)
		mismatch  = &pb.Result{Code: pb.Code_CODE_VERSION_MISMATCH}
		unknown   = &pb.Result{Code: pb.Code_CODE_UNKNOWN}
		tooOld    = &pb.Result{Code: pb.Code_CODE_BAD_STAMP, Stamp: math.MaxInt64}
		tooNew    = &pb.Result{Code: pb.Code_CODE_BAD_STAMP, Stamp: 1}
		throttled = throttledFor(10*time.Millisecond, "")
		full      = &pb.Result{Code: pb.Code_CODE_DISK_FULL, RetryAfter: 1e6}
		denied    = &pb.Result{Code: pb.Code_CODE_DENIED}
		expired   = &pb.Result{Code: pb.Code_CODE_EXPIRED}
		silence   *pb.Result
	)
	type script = []*pb.Result // the last one repeats
	for name, c := range map[string]struct {
		op        *peerpb.Op
		script    script
		want      pb.Code
		restamped bool
	}{
		"misrouted, then applied":             {put(), script{noLeader, linkFull, ok}, pb.Code_CODE_OK, false},
		"never routed":                        {put(), script{noLeader}, pb.Code_CODE_UNREACHABLE, false},
		"always busy":                         {put(), script{linkFull}, pb.Code_CODE_BUSY, false},
		"never answered":                      {put(), script{noLeader, silence}, pb.Code_CODE_UNKNOWN, false},
		"unknown, then never routed":          {put(), script{unknown, noLeader}, pb.Code_CODE_UNKNOWN, false},
		"unknown, then always busy":           {put(), script{unknown, linkFull}, pb.Code_CODE_UNKNOWN, false},
		"unknown, then settled by the table":  {put(), script{unknown, mismatch}, pb.Code_CODE_VERSION_MISMATCH, false},
		"a bad stamp is replaced":             {put(), script{noLeader, tooOld, ok}, pb.Code_CODE_OK, true},
		"unknown, then forgotten":             {put(), script{unknown, tooOld, ok}, pb.Code_CODE_UNKNOWN, false},
		"unknown, then the clock is set back": {put(), script{unknown, tooNew, ok}, pb.Code_CODE_UNKNOWN, false},
		"a full disk is not waited for":       {put(), script{full, ok}, pb.Code_CODE_DISK_FULL, false},
		"a denial is not retried":             {put(), script{denied, ok}, pb.Code_CODE_DENIED, false},
		"a node passes throttling on":         {put(), script{throttled, ok}, pb.Code_CODE_THROTTLED, false},
		"dropped early, then applied":         {put(), script{expired, ok}, pb.Code_CODE_OK, false},
		"unknown, then always throttled":      {put(), script{unknown, throttled}, pb.Code_CODE_UNKNOWN, false},
		"unknown, then always full":           {put(), script{unknown, full}, pb.Code_CODE_UNKNOWN, false},
		"unknown, then denied":                {put(), script{unknown, denied, ok}, pb.Code_CODE_UNKNOWN, false},
		"unknown, then always dropped":        {put(), script{unknown, expired}, pb.Code_CODE_UNKNOWN, false},
		"unknown, throttled, then settled":    {put(), script{unknown, throttled, full, ok}, pb.Code_CODE_OK, false},
		"a read is never in doubt":            {get(nil), script{unknown, silence}, pb.Code_CODE_UNREACHABLE, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sent []*peerpb.Op
				r := routerWith(t, func(op *peerpb.Op, done func(*pb.Result)) {
					result := c.script[min(len(sent), len(c.script)-1)]
					if sent = append(sent, op.CloneVT()); result != silence {
						done(result)
					}
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if got := r.Do(ctx, c.op); got.Code != c.want {
					t.Errorf("got %v, want %s", got, c.want)
				}
				if c.restamped {
					sent[0].Stamp = tooOld.Stamp
				}
				if last := sent[len(sent)-1]; !proto.Equal(last, sent[0]) {
					t.Errorf("the last attempt was %v, want %v", last, sent[0])
				}
			})
		})
	}
}

func TestANodeRetriesOnlySoManyCallsAtOnce(t *testing.T) {
	r := routerWith(t, func(_ *peerpb.Op, done func(*pb.Result)) { done(noLeader) })
	ctx, cancel := context.WithCancel(t.Context())
	const excess = 10
	results := make(chan *pb.Result)
	for range maxLingering + excess {
		go func() {
			results <- r.Do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k"), Caller: "app"})
		}()
	}
	for range excess {
		if result := <-results; result.Code != pb.Code_CODE_UNREACHABLE {
			t.Errorf("got {%v}", result)
		}
	}
	if waiting := r.lingering.Load(); waiting != maxLingering {
		t.Errorf("%d calls are being retried; want %d", waiting, maxLingering)
	}
	cancel()
	for range maxLingering {
		<-results
	}
	if waiting := r.lingering.Load(); waiting != 0 {
		t.Errorf("%d calls are still counted", waiting)
	}
}

func TestCallWithoutADeadlineEndsAndBacksOffMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts, began := 0, time.Now()
		got := routerWith(t, func(_ *peerpb.Op, done func(*pb.Result)) { attempts++; done(noLeader) }).Do(t.Context(), put())
		if took := time.Since(began).Round(time.Second); got.Code != pb.Code_CODE_UNREACHABLE || took != 30*time.Second || attempts > 1000 {
			t.Errorf("got %v after %s and %d attempts", got, took, attempts)
		}
	})
}

func TestWriterReportsItsLowestOpenWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWriter()
		var open []uint64
		var last uint64
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				op := put()
				w.begin(op)
				if open, last = append(open, op.Sequence), last+1; op.Sequence != last || op.Sequence-op.OpenBehind != open[0] {
					t.Fatalf("numbered %v while %v are open", op, open)
				}
			},
			"finish": func(t *rapid.T) {
				if len(open) > 0 {
					i := rapid.IntRange(0, len(open)-1).Draw(t, "which")
					w.finish(open[i])
					open = slices.Delete(open, i, i+1)
				}
			},
		})
	})
}

func TestAWriteWhoseNumberWasEvictedIsSentAsANewOne(t *testing.T) {
	r := routerWith(t, func(op *peerpb.Op, done func(*pb.Result)) {
		if op.Sequence == 1 {
			done(&pb.Result{Code: pb.Code_CODE_BAD_STAMP, Stamp: op.Stamp + 1})
		} else {
			done(new(pb.Result))
		}
	})
	if got := r.Do(t.Context(), put()); got.Code != pb.Code_CODE_OK {
		t.Errorf("got %v", got)
	}
}
