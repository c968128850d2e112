package admission

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func name(prefix string, n int) string { return prefix + strconv.Itoa(n) }

func wantNamed(t *testing.T, a *Admitter, want Scope) {
	t.Helper()
	reported := a.Report().Throttles
	for _, r := range reported {
		if got := (Scope{Tenant: keyspace.Tenant(r.Tenant), Key: string(r.Key), Caller: r.Caller}); got != want {
			t.Errorf("%s is throttled; want only %s", got, want)
		}
	}
	if len(reported) == 0 {
		t.Errorf("nothing is throttled; want %s", want)
	}
}

func TestCallersThatWaitForTheirAnswersAreNotRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, serve, l := newFleet(t, 1), serverOf(1000), loadFor(10*time.Second)
		f.cpuWait.Store(int64(20 * shortWait))
		got := l.callers(512, func(n int) *pb.Result {
			return call(f.nodes[0], write(name("t", n%512%3), name("c", n%128), name("k", n), 256), serve)
		})
		l.Wait()
		if wantNear(t, "served", got.admitted, 10_500, 0.02); got.refused > 0 || len(f.nodes[0].Report().Throttles) > 0 {
			t.Errorf("even load had %d calls refused, and these throttles: %v", got.refused, f.nodes[0].Report().Throttles)
		}
	})
}

func TestOnlyWhatFillsTheQueueIsRefused(t *testing.T) {
	for kind, story := range map[string]struct {
		flood, bystander func(n int) Request
		blamed           Scope
	}{
		"a tenant": {
			func(n int) Request { return write("big", name("c", n%20), name("k", n), 1) },
			func(n int) Request { return write(name("t", n%10), "c1", name("k", n), 1) },
			Scope{Tenant: "big"},
		},
		"a key": {
			func(n int) Request { return write("shop", "app", "hot", 1) },
			func(n int) Request { return write("shop", "app", name("k", n), 1) },
			Scope{Tenant: "shop", Key: "hot"},
		},
		"a caller": {
			func(n int) Request { return write("shop", "bot", name("k", n), 1) },
			func(n int) Request { return write("shop", name("c", n%10), name("k", n), 1) },
			Scope{Tenant: "shop", Caller: "bot"},
		},
	} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, serve, l := newFleet(t, 1).nodes[0], serverOf(1000), loadFor(5*time.Second)
				flood := l.paced(5000, func(n int) *pb.Result { return call(a, story.flood(n), serve) })
				bystanders := l.paced(100, func(n int) *pb.Result { return call(a, story.bystander(n), serve) })
				time.Sleep(4 * time.Second)
				wantNamed(t, a, story.blamed)
				l.Wait()
				if bystanders.refused > 0 || bystanders.slowest > 600*time.Millisecond {
					t.Errorf("%d bystanders were refused, and the slowest took %s", bystanders.refused, bystanders.slowest)
				}
				if flood.admitted < 4500 || flood.refusal.GetCode() != pb.Code_CODE_THROTTLED || flood.refusal.RetryAfter <= 0 || flood.slowest > 2*time.Second {
					t.Errorf("the flood had %d calls served, the slowest in %s, and the refusal {%v}", flood.admitted, flood.slowest, flood.refusal)
				}
				if time.Sleep(2 * releaseAfter); a.Gauges() != (Gauges{}) || a.underWay.Load() != 0 {
					t.Errorf("afterwards there is %+v, and %d work under way", a.Gauges(), a.underWay.Load())
				}
			})
		})
	}
}

// jam fills the window, until the function that it returns is called.
func jam(a *Admitter) (release func()) {
	a.underWay.Add(2 * int64(widestWindow))
	return func() { a.Leave(read("shop", "app", "k"), Pass{work: 2 * widestWindow}, served) }
}

func TestWhatExpiresWhileItWaitsIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newFleet(t, 1).nodes[0]
		time.AfterFunc(200*time.Millisecond, jam(a))
		var calls sync.WaitGroup
		for patience, want := range map[time.Duration]*pb.Result{100 * time.Millisecond: Expired, time.Second: served} {
			r := read("shop", "app", "k")
			r.Op.Deadline = time.Now().Add(patience).UnixNano()
			calls.Go(func() {
				if got := call(a, r, instantly); got != want {
					t.Errorf("a call that could wait %s got {%v}", patience, got)
				}
			})
		}
		calls.Wait()
	})
}

func TestTheQueueKeepsToItsBytesAndIsAnsweredOnClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, codes := newFleet(t, 1).nodes[0], make(chan pb.Code, 100)
		jam(a)
		for large := write("shop", "app", "k", 1<<20); len(codes) == 0; synctest.Wait() {
			go func() { codes <- call(a, large, instantly).Code }()
		}
		waiting := a.Gauges().Waiting
		if code := <-codes; code != pb.Code_CODE_THROTTLED || waiting != 31 {
			t.Errorf("with %d values of 1 MiB in a queue of 32 MiB, the next got %s", waiting, code)
		}
		a.Close()
		for range waiting {
			if code := <-codes; code != pb.Code_CODE_UNREACHABLE {
				t.Errorf("on closing, a waiting call got %s", code)
			}
		}
	})
}

func callBatch(a *Admitter, b Batch, serve func() *pb.Result) *pb.Result {
	if refusal := a.BeginBatch(b); refusal != nil {
		return refusal
	}
	defer a.EndBatch(b)
	results := make(chan *pb.Result, b.Calls)
	for n := range b.Calls {
		r := write(string(b.Tenant), b.Caller, name("k", n), 1)
		r.Batched = true
		go func() { results <- call(a, r, serve) }()
	}
	worst := served
	for range b.Calls {
		if result := <-results; result != served {
			worst = result
		}
	}
	return worst
}

func TestFiveTimesTheCapacityInBatchesLeavesTheNodeBusyAndPrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, serve := newFleet(t, 1).nodes[0], serverOf(1000)
		flooding := func(int) *pb.Result { return callBatch(a, Batch{Tenant: "big", Caller: "app", Calls: 100}, serve) }
		l := loadFor(3 * time.Second)
		l.paced(50, flooding)
		time.Sleep(3 * time.Second) // a burst is taken whole
		measured := loadFor(10 * time.Second)
		flood := measured.paced(50, flooding)
		bystander := measured.paced(2, func(int) *pb.Result { return callBatch(a, Batch{Tenant: "small", Caller: "app", Calls: 20}, serve) })
		measured.Wait()
		l.Wait()
		wantNear(t, "writes in whole batches", 100*flood.admitted+20*bystander.admitted, 10_000, 0.05)
		if wantNamed(t, a, Scope{Tenant: "big", Caller: "app"}); flood.slowest > 1500*time.Millisecond || bystander.refused > 0 {
			t.Errorf("the slowest batch took %s, and %d of another tenant's were refused", flood.slowest, bystander.refused)
		}
		if a.batches.calls != 0 || len(a.batches.tenants) != 0 {
			t.Errorf("afterwards, these batches are open: %+v", a.batches)
		}
	})
}

// A node works out its rates on each tick, which may have seen any part of a burst.
func TestABurstThatANodeCanServeIsNotRefused(t *testing.T) {
	for phase := time.Duration(0); phase < tickInterval; phase += tickInterval / 4 {
		for kind, burst := range map[string]struct {
			callers int
			call    func(a *Admitter, n int, serve func() *pb.Result) *pb.Result
		}{
			"batches": {40, func(a *Admitter, _ int, serve func() *pb.Result) *pb.Result {
				return callBatch(a, Batch{Tenant: "shop", Caller: "app", Calls: 100}, serve)
			}},
			"plain calls": {4000, func(a *Admitter, n int, serve func() *pb.Result) *pb.Result {
				return call(a, write("shop", "app", name("k", n), 1), serve)
			}},
		} {
			t.Run(kind+" from "+phase.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					a, serve := newFleet(t, 1).nodes[0], serverOf(20_000)
					time.Sleep(phase)
					l := loadFor(2 * time.Second)
					got := l.callers(burst.callers, func(n int) *pb.Result { return burst.call(a, n, serve) })
					if l.Wait(); got.refused > 0 || got.admitted < 10*burst.callers {
						t.Errorf("%d were served, and %d refused with {%v}", got.admitted, got.refused, got.refusal)
					}
				})
			})
		}
	}
}
