package workload

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func (s *memoryStore) Add(ctx context.Context, tenant, key string, delta int64) error {
	_, _, err := s.Increment(ctx, tenant, key, delta)
	return err
}

func (s *memoryStore) Increment(ctx context.Context, tenant, key string, delta int64) (value int64, applied bool, err error) {
	throttled := false
	err = s.call(ctx, tenant, "increment "+key, func() {
		s.changes++
		if throttled = strings.Contains(s.fault, "throttle") && s.changes%10 == 0; throttled && s.fault == "throttles some changes" {
			return
		}
		once := func(fault string) bool { return s.fault == fault+" one change" && s.changes == 500 }
		was, _ := strconv.ParseInt(string(s.values[key]), 10, 64)
		value = was + delta
		if applied = (value >= 0 || s.fault == "ignores the bound") && !once("refuses"); !applied || once("loses") {
			return
		}
		if once("doubles") {
			value += delta
		}
		s.values[key] = strconv.AppendInt(nil, value, 10)
		if once("misreports") {
			value++
		}
	})
	if throttled {
		return 0, false, errThrottled
	}
	return value, applied, err
}

func TestFlashSaleSellsOutAgainAndAgain(t *testing.T) {
	w, s := builtIn(t, "flash-sale", MinKeys), newMemoryStore()
	r := drive(t, w, s, time.Millisecond, "", Options{Duration: 3 * time.Second, Callers: 16})
	a := &w.data.accounts[w.hotFirst]
	if r.Wrong+r.Errors != 0 || a.addsDone.Load() != 3*restockUnits || a.refusals.Load() < 3 || a.refusals.Load() > r.Operations/100 {
		t.Errorf("%d restocked and %d refused in %d operations; %s%s", a.addsDone.Load(), a.refusals.Load(), r.Operations, r.FirstWrong, r.FirstError)
	}
}

func TestACounterMayNotGoBackWithinItsBounds(t *testing.T) {
	w, s := builtIn(t, "hot-counter", MinKeys), newMemoryStore()
	w.data.accounts[0].addsBegun.Store(10)
	c := &caller{ctx: t.Context(), data: w.data, store: s}
	for _, reading := range []struct {
		value string
		right bool
	}{{"7", true}, {"7", true}, {"6", false}, {"11", false}, {"ten", false}, {"10", true}} {
		s.values[w.Keys()[0]] = []byte(reading.value)
		if err := c.readCounter(0); (err == nil) != reading.right {
			t.Errorf("a reading of %s gives %v", reading.value, err)
		}
	}
}

func TestSequencesRiseUnderOneKeyUnlessEven(t *testing.T) {
	for _, name := range []string{"feed-fan-in", "newest-range"} {
		for even, want := range map[bool]float64{false: 1, true: 0} {
			w, s := builtIn(t, name, 1000), newMemoryStore()
			drive(t, w, s, 10*time.Millisecond, "", Options{Duration: time.Second, Callers: 16, Even: even})
			puts := slices.DeleteFunc(s.calls, func(call string) bool { return !strings.HasPrefix(call, "put ") })
			hot := slices.DeleteFunc(slices.Clone(puts), func(call string) bool { return !strings.HasPrefix(call, "put "+w.HotKeys()[0]+"/") })
			if share := float64(len(hot)) / float64(len(puts)); share < want || share > want+0.02 {
				t.Errorf("%s, even %t: %.2f of the inserts follow the hot key", name, even, share)
			}
			for i := 100; i < len(hot); i++ {
				if hot[i] <= hot[i-100] {
					t.Fatalf("%s: %q came long after %q", name, hot[i], hot[i-100])
				}
			}
			if name == "newest-range" && !even && slices.IsSorted(hot) {
				t.Error("the timestamps are never out of order")
			}
		}
	}
}

func TestLoadingIsMarkedAsBulk(t *testing.T) {
	s := newMemoryStore()
	if _, err := builtIn(t, "newest-range", MinKeys).Load(t.Context(), s, nil); err != nil {
		t.Fatal(err)
	}
	if writes := slices.DeleteFunc(s.calls, func(call string) bool { return !strings.HasPrefix(call, "bulk ") }); len(writes) != MinKeys {
		t.Errorf("%d of %d keys were written as bulk", len(writes), MinKeys)
	}
}
