package admission

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestALimitHoldsForTheWholeCluster(t *testing.T) {
	const seconds = 10
	for _, rate := range []int{10, 300} {
		for name, entry := range map[string]func(n int) int{
			"one node":          func(int) int { return 0 },
			"another node":      func(int) int { return 1 },
			"all nodes":         func(n int) int { return n % 6 },
			"mostly one node":   func(n int) int { return max(0, n%50-44) },
			"one after another": func(int) int { return time.Now().Second() / 2 % 6 },
		} {
			for _, offered := range []string{"nine tenths", "four times", "by callers who wait as told"} {
				t.Run(fmt.Sprintf("%d/%s/%s", rate, name, offered), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						f := newFleet(t, 6, &pb.Limit{Id: 1, Tenant: "shop", OpsPerS: float64(rate)})
						do := func(n int) *pb.Result { return call(f.nodes[entry(n)], read("shop", "app", "k"), instantly) }
						offer := func(d time.Duration) *outcomes {
							l := loadFor(d)
							defer l.Wait()
							switch offered {
							case "nine tenths":
								return l.paced(rate*9/10, do)
							case "four times":
								return l.paced(rate*4, do)
							}
							return l.callers(64, do)
						}
						if got := offer(seconds * time.Second); offered != "nine tenths" {
							wantNear(t, "admitted", got.admitted, rate*seconds, 0.1)
						} else if got.refused > 0 {
							t.Errorf("%d calls within the limit were refused", got.refused)
						}
					})
				})
			}
		}
	}
}

func TestNodesThatCannotReachTheOwnerShareTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, l := newFleet(t, 3, &pb.Limit{Id: 1, Tenant: "shop", OpsPerS: 300}), loadFor(10*time.Second)
		f.cut.Store(true)
		others := []*Admitter{f.nodes[ownerOf(1, fleetPeers{fleet: f}.Live())%3], f.nodes[(ownerOf(1, fleetPeers{fleet: f}.Live())+1)%3]}
		got := l.paced(1000, func(n int) *pb.Result { return call(others[n%2], read("shop", "app", "k"), instantly) })
		l.Wait()
		wantNear(t, "admitted by two nodes of three", got.admitted, 2000, 0.2)
	})
}

func TestALimitOnBytesCountsWhatIsWrittenAndRead(t *testing.T) {
	found := &pb.Result{Found: true, Value: make([]byte, 999)}
	for name, r := range map[string]Request{"writes": write("shop", "app", "k", 999), "reads": read("shop", "app", "k")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, l := newFleet(t, 3, &pb.Limit{Id: 1, Tenant: "shop", BytesPerS: 100_000}), loadFor(10*time.Second)
				got := l.paced(400, func(n int) *pb.Result {
					return call(f.nodes[n%3], r, func() *pb.Result {
						if name == "reads" {
							return found
						}
						return served
					})
				})
				l.Wait()
				wantNear(t, "admitted", got.admitted, 1000, 0.1)
			})
		})
	}
}

func TestALimitTouchesOnlyItsScope(t *testing.T) {
	requests := map[string]Request{
		"key": read("shop", "app", "a/1"), "longer key": read("shop", "app", "a/10"), "other key": read("shop", "app", "b"),
		"bot": read("shop", "bot", "b"), "longer tenant": read("shop2", "bot", "a/1"),
	}
	for name, story := range map[string]struct {
		limit   *pb.Limit
		refused map[string]bool
	}{
		"tenant": {&pb.Limit{}, map[string]bool{"key": true, "longer key": true, "other key": true, "bot": true}},
		"key":    {&pb.Limit{Key: []byte("a/1")}, map[string]bool{"key": true}},
		"prefix": {&pb.Limit{Prefix: []byte("a/")}, map[string]bool{"key": true, "longer key": true}},
		"caller": {&pb.Limit{Caller: "bot"}, map[string]bool{"bot": true}},
	} {
		synctest.Test(t, func(t *testing.T) {
			story.limit.Id, story.limit.Tenant, story.limit.OpsPerS = 1, "shop", 1
			a := newFleet(t, 1, story.limit).nodes[0]
			for which, r := range requests {
				call(a, r, instantly)
				result := call(a, r, instantly)
				if refused := result.Code == pb.Code_CODE_THROTTLED && result.RetryAfter > 0; refused != story.refused[which] {
					t.Errorf("under a limit on a %s, the second call of %q got {%v}", name, which, result)
				}
			}
		})
	}
}

func TestWhatOneLimitRefusesCostsNothingUnderAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, &pb.Limit{Id: 1, Tenant: "shop", OpsPerS: 100}, &pb.Limit{Id: 2, Tenant: "shop", Caller: "bot", OpsPerS: 10})
		l := loadFor(10 * time.Second)
		bot := l.paced(1000, func(n int) *pb.Result { return call(f.nodes[n%3], read("shop", "bot", "k"), instantly) })
		users := l.paced(70, func(n int) *pb.Result { return call(f.nodes[n%3], read("shop", "app", "k"), instantly) })
		l.Wait()
		if wantNear(t, "the bot's calls", bot.admitted, 100, 0.2); users.refused > 0 {
			t.Errorf("%d calls of the key's real users were refused", users.refused)
		}
	})
}

func TestAFullTenantCanStillReadAndDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newFleet(t, 1, &pb.Limit{Id: 1, Tenant: "shop", StorageBytes: 1, StorageFull: true}).nodes[0]
		for kind, refused := range map[pb.Kind]bool{
			pb.Kind_KIND_PUT: true, pb.Kind_KIND_ADD: true, pb.Kind_KIND_INCREMENT: true,
			pb.Kind_KIND_GET: false, pb.Kind_KIND_SCAN: false, pb.Kind_KIND_DELETE: false, pb.Kind_KIND_EXPIRE: false,
		} {
			result := call(a, Request{Op: &peerpb.Op{Kind: kind, Tenant: "shop"}}, instantly)
			if (result.Hint.GetThrottled().GetCause() == pb.Throttled_CAUSE_STORAGE_LIMIT) != refused {
				t.Errorf("%s got {%v}", kind, result)
			}
		}
	})
}

func TestALimitEndsOnTimeByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newFleet(t, 1, &pb.Limit{Id: 1, Tenant: "shop", OpsPerS: 0.001, ExpireTime: timestamppb.New(time.Now().Add(time.Minute))}).nodes[0]
		r := read("shop", "app", "k")
		call(a, r, instantly)
		if time.Sleep(59 * time.Second); call(a, r, instantly) == served {
			t.Error("the limit ended early")
		}
		if time.Sleep(time.Second + 2*tickInterval); call(a, r, instantly) != served {
			t.Error("the limit outlasted its time")
		}
	})
}

func TestReadsOfStripesAreFreeOnlyIfTheStripesExist(t *testing.T) {
	for code, want := range map[pb.Code]int{pb.Code_CODE_OK: 5000, pb.Code_CODE_STRIPE_CLOSED: 1000} {
		synctest.Test(t, func(t *testing.T) {
			a, l := newFleet(t, 1, &pb.Limit{Id: 1, Tenant: "shop", OpsPerS: 100}).nodes[0], loadFor(10*time.Second)
			r := read("shop", "app", "k")
			r.Op.Lane = 128
			got := l.paced(500, func(int) *pb.Result {
				if result := call(a, r, func() *pb.Result { return &pb.Result{Code: code} }); result.Code != code {
					return result
				}
				return served
			})
			l.Wait()
			wantNear(t, "reads that end in "+code.String(), got.admitted, want, 0.15)
		})
	}
}
