package workload

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var errThrottled = status.Error(codes.ResourceExhausted, "throttled")

// driveCrowd gives the offender's client a store that takes four times as long.
func driveCrowd(t *testing.T, w *Workload, offenderFault string, options Options) (r Report, offender, bystanders *memoryStore) {
	t.Helper()
	offender, bystanders = newMemoryStore(), newMemoryStore()
	for _, s := range []*memoryStore{offender, bystanders} {
		if _, err := w.Load(t.Context(), s, nil); err != nil {
			t.Fatal(err)
		}
		s.calls, s.tenants = nil, map[string]bool{}
	}
	offender.delay, offender.fault, bystanders.delay = 40*time.Millisecond, offenderFault, 10*time.Millisecond
	synctest.Test(t, func(t *testing.T) { r = w.Start(t.Context(), Clients{offender, bystanders}, options).Wait() })
	return r, offender, bystanders
}

func TestTheBigTenantSendsFourFifths(t *testing.T) {
	for _, rate := range []float64{0, 500} {
		w := builtIn(t, "big-tenant", 1010)
		r, big, small := driveCrowd(t, w, "", Options{Duration: 10 * time.Second, Callers: 40, Rate: rate})
		if b := r.Bystanders; !near(b.OpsPerS, r.OpsPerS/5, 0.1) || !near(b.P99Ms, 10, 0.01) || !near(r.P99Ms, 40, 0.01) || r.Wrong+r.Unsent != 0 {
			t.Errorf("rate %v: %v a second with p99 %v, of which bystanders %v with %v; %s", rate, r.OpsPerS, r.P99Ms, b.OpsPerS, b.P99Ms, r.FirstWrong)
		}
		if len(big.tenants) != 1 || !big.tenants[w.HotTenant()] || len(small.tenants) != crowdTenants-1 || small.tenants[w.HotTenant()] {
			t.Errorf("rate %v: the offender called %v, and the bystanders %v", rate, big.tenants, small.tenants)
		}
	}
}

func TestBystandersKeepTheirRateBesideAThrottledBotAndAlone(t *testing.T) {
	for _, alone := range []bool{false, true} {
		w := builtIn(t, "bot", 1000)
		r, bot, _ := driveCrowd(t, w, "throttles", Options{Duration: 2 * time.Second, Callers: 16, Rate: 200, Alone: alone})
		if b := r.Bystanders; b.Operations != 400 || b.Refused+b.Unsent+r.Errors != 0 || r.Refused != int64(len(bot.calls)) || (r.Refused == 0) != alone {
			t.Errorf("alone %t: %d refused and %d errors; the bystanders: %+v", alone, r.Refused, r.Errors, b)
		}
		if !alone && shareOn(bot.calls, w.HotKeys()) != 1 {
			t.Error("the bot called other keys than its own")
		}
	}
}

func TestTheBotHasAClientOfItsOwnName(t *testing.T) {
	names := make(chan string, 2)
	_, err := builtIn(t, "bot", MinKeys).Connect(t.Context(), func(_ context.Context, number int) (Store, error) {
		names <- clientName(number)
		return newMemoryStore(), nil
	}, 1)
	if got := slices.Sorted(slices.Values([]string{<-names, <-names})); err != nil || !slices.Equal(got, []string{"bench-1", "bench-bot"}) {
		t.Errorf("the clients are %v: %v", got, err)
	}
}

func TestRefusedChangesLeaveACounterExact(t *testing.T) {
	for _, name := range []string{"hot-counter", "flash-sale"} {
		for fault, wrong := range map[string]bool{"throttles some changes": false, "applies throttled changes": true} {
			r := drive(t, builtIn(t, name, MinKeys), newMemoryStore(), 10*time.Millisecond, fault, briefly)
			if r.Refused == 0 || r.Errors != 0 || (r.Wrong > 0) != wrong {
				t.Errorf("%s on a store that %s: %d refused, %d errors, %d wrong (%s)", name, fault, r.Refused, r.Errors, r.Wrong, r.FirstWrong)
			}
		}
	}
}
