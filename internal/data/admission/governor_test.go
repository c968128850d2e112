package admission

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// cpuBound is a node that serves so many operations a second, and is short of CPU whenever
// they have to wait.
type cpuBound struct {
	*Admitter
	fleet *fleet
	serve func() *pb.Result
}

func newCPUBound(t *testing.T, perSecond int) cpuBound {
	f := newFleet(t, 1)
	return cpuBound{f.nodes[0], f, serverOf(perSecond)}
}

func (n cpuBound) do(r Request) *pb.Result {
	return call(n.Admitter, r, func() *pb.Result {
		began := time.Now()
		defer func() { n.fleet.cpuWait.Store(int64(time.Since(began) / 50)) }()
		return n.serve()
	})
}

func (n cpuBound) bot(int) *pb.Result { return n.do(read("shop", "bot", "hot")) }

func (n cpuBound) user(i int) *pb.Result { return n.do(read("shop", name("c", i%20), name("k", i))) }

func TestABotIsThrottledForItsBystandersSakeAndThenReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newCPUBound(t, 2000)
		run := func(d time.Duration) (bot, users *outcomes) {
			l := loadFor(d)
			defer l.Wait()
			return l.callers(256, n.bot), l.paced(200, n.user)
		}
		if _, users := run(3 * time.Second); users.slowest < 100*time.Millisecond {
			t.Fatalf("at first the bot must hurt, but the slowest bystander took %s", users.slowest)
		}
		time.Sleep(time.Second) // a lull must not let it back in
		bot, users := run(4 * time.Second)
		if wantNamed(t, n.Admitter, Scope{Tenant: "shop", Caller: "bot"}); users.refused > 0 || users.mean() > 30*time.Millisecond || bot.admitted < 4*800 {
			t.Errorf("%d bystanders were refused, they took %s on average, and the bot had %d calls served", users.refused, users.mean(), bot.admitted)
		}
		if window := work(n.window.Load()); window > 2*narrowestWindow {
			t.Errorf("the window has grown to %d, though only the throttle kept anything waiting", window)
		}
		if time.Sleep(releaseAfter + time.Second); n.Gauges() != (Gauges{}) {
			t.Errorf("afterwards there is %+v", n.Gauges())
		}
	})
}

func TestOfTwoTenantsThatGrowOnlyTheOneThatGrewTenfoldIsLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newCPUBound(t, 2000)
		offer := func(d time.Duration, rateA, rateB int) (a, b *outcomes) {
			l := loadFor(d)
			defer l.Wait()
			return l.paced(rateA, func(i int) *pb.Result { return n.do(read("a", name("c", i%10), name("k", i))) }),
				l.paced(rateB, func(i int) *pb.Result { return n.do(read("b", name("c", i%10), name("k", i))) })
		}
		offer(4*time.Second, 150, 600)
		a, b := offer(6*time.Second, 1500, 1200) // neither stands out by size
		if wantNamed(t, n.Admitter, Scope{Tenant: "a"}); a.refused == 0 || b.refused > 0 {
			t.Errorf("A had %d calls refused, and B %d", a.refused, b.refused)
		}
	})
}

func TestAThrottleThatSlowsTheBystandersTooIsSoonLifted(t *testing.T) {
	for _, oneIn := range []int{5, 25} {
		synctest.Test(t, func(t *testing.T) {
			n, l := newCPUBound(t, 2000), loadFor(10*time.Second)
			var calls atomic.Int64
			got := l.callers(512, func(i int) *pb.Result {
				if calls.Add(1)%int64(oneIn) == 0 {
					return n.do(read(name("t", i%10), "app", name("k", i)))
				}
				return n.do(read("big", "app", name("k", i)))
			})
			if l.Wait(); got.refused > 0 || got.admitted < 18_000 || n.Gauges().Throttles > 0 {
				t.Errorf("with one call in %d for a small tenant, %d were served and %d refused, leaving %+v", oneIn, got.admitted, got.refused, n.Gauges())
			}
		})
	}
}

func TestOnlyAModeOfOnThrottles(t *testing.T) {
	for mode, reports := range map[Mode]int{Observe: 1, Off: 0} {
		synctest.Test(t, func(t *testing.T) {
			n, l := newCPUBound(t, 2000), loadFor(3*time.Second)
			n.SetMode(mode)
			bot, _ := l.callers(256, n.bot), l.paced(200, n.user)
			l.Wait()
			reported := n.Report().Throttles
			if len(reported) != reports || reports > 0 && !reported[0].Observed || bot.admitted < 3*1750 {
				t.Errorf("in mode %d, the bot had %d calls served, and the report is %v", mode, bot.admitted, reported)
			}
		})
	}
}

func TestATenantIsSparedWhenItsBystandersBeginToSlowDown(t *testing.T) {
	big := Scope{Tenant: "big"}
	g := &governor{verdicts: []*verdict{{scope: big, rate: 400, peak: 1000, others: 200}}}
	for tick, others := range []float64{170, 150, 140, 135} {
		g.step(time.Duration(tick+1)*tickInterval, observation{
			elapsed: tickInterval, samples: []sample{{tenant: "small", rate: others}}, usage: map[Scope]throttleUsage{big: {rate: 300, heldBack: true}},
		})
	}
	if len(g.verdicts) > 0 || g.reprieves[big].length != firstReprieve {
		t.Errorf("there are %d throttles, and the reprieve is %+v", len(g.verdicts), g.reprieves[big])
	}
}

func TestATenantIsSparedWhenBystandersThatMovedInSlowDown(t *testing.T) {
	big := Scope{Tenant: "big"}
	g := &governor{verdicts: []*verdict{{scope: big, rate: 200, peak: 1000, others: 200}}, others: 200}
	for tick, others := range []float64{200, 200, 300, 400, 400, 400, 400, 400, 400, 400, 200, 200, 200} {
		g.step(time.Duration(tick+1)*tickInterval, observation{
			elapsed: tickInterval, samples: []sample{{tenant: "small", rate: others}}, usage: map[Scope]throttleUsage{big: {rate: 100, heldBack: true}},
		})
	}
	if len(g.verdicts) > 0 {
		t.Errorf("the throttle stays: %+v", g.verdicts[0])
	}
}

func TestATenantThatIsMerelyLargeOrIsIsolatedIsBlamedOnlyOnceWorkQueues(t *testing.T) {
	samples := []sample{{tenant: "small", rate: 100}}
	for i := range 10 {
		samples = append(samples, sample{tenant: "big", caller: name("c", i), key: []byte(name("k", i)), rate: 100})
	}
	quiet, isolated := &usual{total: 100, learnt: usualTime}, []keyspace.Tenant{"big"}
	for story, c := range map[string]struct {
		seen   observation
		usual  *usual
		blamed int
	}{
		"large":            {observation{}, new(usual), 0},
		"large, queued":    {observation{queued: true}, new(usual), 1},
		"grown":            {observation{}, quiet, 1},
		"isolated":         {observation{isolated: isolated}, quiet, 0},
		"isolated, queued": {observation{isolated: isolated, queued: true}, quiet, 1},
	} {
		c.seen.samples = samples
		if got := findCulprits(c.seen, c.usual); len(got) != c.blamed {
			t.Errorf("%s: it blames %v", story, got)
		}
	}
	g := &governor{verdicts: []*verdict{{scope: Scope{Tenant: "big"}, surge: true}}}
	if g.step(tickInterval, observation{elapsed: tickInterval, isolated: isolated}); len(g.verdicts) > 0 {
		t.Error("a surge is still held back after its tenant was isolated")
	}
}
