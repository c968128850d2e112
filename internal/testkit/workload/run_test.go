package workload

import (
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// memoryStore is a correct store that takes delay for each call, in a test's
// virtual time, unless it is given a fault.
type memoryStore struct {
	delay time.Duration
	fault string

	mu      sync.Mutex
	values  map[string][]byte
	tenants map[string]bool
	calls   []string // "get KEY" and so on
	changes int      // of counters
}

func newMemoryStore() *memoryStore {
	return &memoryStore{values: map[string][]byte{}, tenants: map[string]bool{}}
}

// call takes effect at a random moment within its delay, so calls overtake each other.
func (s *memoryStore) call(ctx context.Context, tenant, description string, effect func()) error {
	s.mu.Lock()
	s.tenants[tenant], s.calls = true, append(s.calls, description)
	s.mu.Unlock()
	before := rand.N(s.delay + 1)
	time.Sleep(before)
	switch s.fault {
	case "refuses":
		return errors.New("refused")
	case "throttles":
		return errThrottled
	case "hangs":
		<-ctx.Done()
		return ctx.Err()
	}
	s.mu.Lock()
	effect()
	s.mu.Unlock()
	time.Sleep(s.delay - before)
	return nil
}

func (s *memoryStore) Get(ctx context.Context, tenant, key string) (value []byte, found bool, err error) {
	err = s.call(ctx, tenant, "get "+key, func() {
		value, found = s.values[key]
		switch s.fault {
		case "forgets":
			found = false
		case "confuses keys":
			value = s.values["key/00000000"]
		case "truncates":
			value = value[:len(value)-1]
		case "corrupts":
			value = append(slices.Clone(value[:len(value)-1]), '!')
		}
	})
	return value, found, err
}

func (s *memoryStore) Put(ctx context.Context, tenant, key string, value []byte) error {
	return s.call(ctx, tenant, "put "+key, func() {
		if s.fault != "drops writes" {
			s.values[key] = value
		}
	})
}

func (s *memoryStore) PutBulk(ctx context.Context, tenant, key string, value []byte) error {
	return s.call(ctx, tenant, "bulk "+key, func() { s.values[key] = value })
}

func (s *memoryStore) Delete(ctx context.Context, tenant, key string) error {
	return s.call(ctx, tenant, "delete "+key, func() { delete(s.values, key) })
}

func (s *memoryStore) Scan(ctx context.Context, tenant string, r Range, visit func(string, []byte)) error {
	return s.call(ctx, tenant, "scan "+r.Start, func() {
		keys := slices.DeleteFunc(slices.Collect(maps.Keys(s.values)), func(key string) bool { return key < r.Start || r.End != "" && key >= r.End })
		if slices.Sort(keys); r.Reverse {
			slices.Reverse(keys)
		}
		if r.Limit > 0 {
			keys = keys[:min(r.Limit, len(keys))]
		}
		switch {
		case len(keys) < 3:
		case s.fault == "skips in scans":
			keys = slices.Delete(keys, 1, 2)
		case s.fault == "repeats in scans":
			keys = slices.Insert(keys, 1, keys[0])
		case s.fault == "ends scans early":
			keys = keys[:2]
		}
		for _, key := range keys {
			visit(key, s.values[key])
		}
	})
}

func (s *memoryStore) Close() error { return nil }

func builtIn(t *testing.T, name string, keys int) *Workload {
	t.Helper()
	w, err := New(name, keys)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// drive loads a workload into the store and runs it, in virtual time.
func drive(t *testing.T, w *Workload, s *memoryStore, delay time.Duration, fault string, options Options) (report Report) {
	t.Helper()
	s.delay, s.fault = 0, ""
	if _, err := w.Load(t.Context(), s, nil); err != nil {
		t.Fatal(err)
	}
	s.delay, s.fault, s.calls = delay, fault, nil
	synctest.Test(t, func(t *testing.T) {
		report = w.Start(t.Context(), Clients{s}, options).Wait()
		w.Audit(t.Context(), s, &report)
	})
	return report
}

var briefly = Options{Duration: time.Second, Callers: 16}

func TestEveryWorkloadAcceptsACorrectStoreTwice(t *testing.T) {
	for _, kind := range Kinds() {
		s := newMemoryStore()
		for _, even := range []bool{false, true} {
			options := briefly
			options.Even = even
			r := drive(t, builtIn(t, kind.Name, MinKeys), s, 10*time.Millisecond, "", options)
			if r.Operations < 1000 || r.Errors+r.Wrong != 0 {
				t.Errorf("%s, even %t: %d operations; %s%s", kind.Name, even, r.Operations, r.FirstError, r.FirstWrong)
			}
		}
		for tenant := range s.tenants {
			if !strings.HasPrefix(tenant, "bench-") {
				t.Errorf("%s touched tenant %q", kind.Name, tenant)
			}
		}
	}
}

func TestFaultsAreCaught(t *testing.T) {
	for _, test := range []struct{ workload, fault, want string }{
		{"get", "forgets", "not found"},
		{"get", "confuses keys", "never written"},
		{"get", "truncates", "never written"},
		{"get", "corrupts", "never written"},
		{"viral-item", "drops writes", "already been replaced"},
		{"ycsb-a", "drops writes", "already been replaced"},
		{"ycsb-d", "drops writes", "not found"},
		{"ycsb-e", "skips in scans", "left out"},
		{"ycsb-e", "ends scans early", "left out"},
		{"ycsb-e", "repeats in scans", "out of order"},
		{"hot-counter", "loses one change", "add up to at least"},
		{"hot-counter", "doubles one change", "add up to at most"},
		{"hot-counter", "forgets", "not found"},
		{"hot-counter", "skips in scans", "left out"},
		{"hot-counter", "repeats in scans", "twice"},
		{"hot-increment", "loses one change", "add up to at least"},
		{"hot-increment", "doubles one change", "add up to at most"},
		{"flash-sale", "loses one change", "key/00000062"},
		{"flash-sale", "doubles one change", "key/00000062"},
		{"flash-sale", "ignores the bound", "oversold"},
		{"flash-sale", "refuses one change", "said to be sold out"},
		{"flash-sale", "misreports one change", "exact stock"},
		{"feed-fan-in", "drops writes", "left out"},
		{"feed-fan-in", "ends scans early", "left out"},
		{"feed-fan-in", "repeats in scans", "out of order"},
		{"newest-range", "drops writes", "inserts were acknowledged"},
		{"newest-range", "skips in scans", "inserts were acknowledged"},
		{"newest-range", "repeats in scans", "out of order"},
	} {
		r := drive(t, builtIn(t, test.workload, MinKeys), newMemoryStore(), 10*time.Millisecond, test.fault, briefly)
		if r.Wrong == 0 || r.Errors != 0 || !strings.Contains(r.FirstWrong, test.want) {
			t.Errorf("%s on a store that %s: %d wrong (%s), %d errors", test.workload, test.fault, r.Wrong, r.FirstWrong, r.Errors)
		}
	}
}

func TestAnOlderValueOfTheSameRunIsStale(t *testing.T) {
	c := &caller{run: &Run{id: 7, unixStart: 1000}}
	for o, stale := range map[origin]bool{
		{run: 7, sequence: 4, unixTime: 1001}: true,
		{run: 7, sequence: 5, unixTime: 1001}: false,
		{run: 9, sequence: 9, unixTime: 999}:  true,
		{run: 9, sequence: 1, unixTime: 1001}: false, // from a run beside this one
	} {
		if err := c.check("k", makeValue("k", o, defaultValueBytes), defaultShape, 5); (err != nil) != stale {
			t.Errorf("%+v against floor 5: %v", o, err)
		}
	}
}

func TestFailedAndHungCallsAreErrors(t *testing.T) {
	for _, fault := range []string{"refuses", "hangs"} {
		r := drive(t, builtIn(t, "put", MinKeys), newMemoryStore(), 0, fault, briefly)
		if r.Errors < int64(briefly.Callers) || r.Operations != 0 || r.Apdex != 0 || r.Timeline[0].Errors != r.Errors {
			t.Errorf("a store that %s: %+v", fault, r)
		}
	}
}

func near(got, want, tolerance float64) bool { return math.Abs(got-want) <= tolerance*want }

func TestClosedLoopFigures(t *testing.T) {
	r := drive(t, builtIn(t, "get", MinKeys), newMemoryStore(), 40*time.Millisecond, "", Options{Duration: 10 * time.Second, Callers: 4})
	if !near(r.OpsPerS, 100, 0.01) || !near(r.P50Ms, 40, 0.01) || !near(r.P99Ms, 40, 0.01) || r.Apdex != 0.5 || len(r.Timeline) != 10 {
		t.Errorf("four callers at 40 ms a call: %+v", r)
	}
	r.Mark(Event{Time: r.Start.Add(-time.Second), Action: "before"})
	r.Mark(Event{Time: r.Start.Add(3500 * time.Millisecond), Action: "split"})
	for i, second := range r.Timeline {
		if second.Second != i || (len(second.Events) == 1) != (i == 3) {
			t.Errorf("point %d is %+v", i, second)
		}
	}
}

func TestOpenLoopCountsLatencyFromTheIntendedStart(t *testing.T) {
	options := Options{Duration: 2 * time.Second, Callers: 8, Rate: 200}
	r := drive(t, builtIn(t, "get", MinKeys), newMemoryStore(), 10*time.Millisecond, "", options)
	if r.Operations != 400 || r.Unsent != 0 || !near(r.P99Ms, 10, 0.01) || r.Apdex != 1 {
		t.Errorf("a store that keeps up: %+v", r)
	}
	options.Callers = 1 // manages half the rate, so the last call is a second late
	r = drive(t, builtIn(t, "get", MinKeys), newMemoryStore(), 10*time.Millisecond, "", options)
	if !near(float64(r.Unsent), 200, 0.02) || !near(r.P99Ms, 1000, 0.05) || r.Apdex > 0.1 {
		t.Errorf("a store that falls behind: %+v", r)
	}
}

// shareOn returns the fraction of calls that went to the keys.
func shareOn(calls, keys []string) float64 {
	hits := 0
	for _, call := range calls {
		if _, key, _ := strings.Cut(call, " "); slices.Contains(keys, key) {
			hits++
		}
	}
	return float64(hits) / float64(len(calls))
}

func TestIncidentsHaveTheirShape(t *testing.T) {
	for name, want := range map[string]float64{"viral-item": 0.9, "bad-boundary": 1, "moving-hotspot": 0.45, "hot-counter": 1, "flash-sale": 1} {
		w, s := builtIn(t, name, 1000), newMemoryStore()
		drive(t, w, s, time.Millisecond, "", briefly)
		if got := shareOn(s.calls, w.HotKeys()); !near(got, want, 0.1) {
			t.Errorf("%s sends %.2f of its load to its hot keys, want %.2f", name, got, want)
		}
		drive(t, w, s, time.Millisecond, "", Options{Duration: time.Second, Callers: 16, Even: true})
		if got := shareOn(s.calls, w.HotKeys()); got > 0.02 {
			t.Errorf("%s, even, sends %.2f of its load to its hot keys", name, got)
		}
	}
}

func TestHotspotMoves(t *testing.T) {
	for stay, lasting := range map[time.Duration]time.Duration{0: 2 * DefaultStay, time.Second: 2 * time.Second} {
		w, s := builtIn(t, "moving-hotspot", 1000), newMemoryStore()
		drive(t, w, s, 10*time.Millisecond, "", Options{Duration: lasting, Callers: 1, Stay: stay})
		first, second := shareOn(s.calls[:len(s.calls)*2/5], w.HotKeys()), shareOn(s.calls[len(s.calls)*3/5:], w.HotKeys())
		if first < 0.3 || second > 0.02 {
			t.Errorf("the first hot key takes %.2f of the load in the first half of %s, and %.2f in the second", first, lasting, second)
		}
	}
}

func TestZipfGivesTheTopRanksTheirShare(t *testing.T) {
	const n, draws = 1000, 200_000
	z, random := newZipf(n), rand.New(rand.NewPCG(1, 2))
	counts := make([]float64, n)
	for range draws {
		counts[z.rank(random)]++
	}
	for _, rank := range []int{0, 1, 20} {
		if want := draws * math.Pow(float64(rank+1), -zipfExponent) / z.zetaN; !near(counts[rank], want, 0.1) {
			t.Errorf("rank %d was drawn %.0f times, want about %.0f", rank, counts[rank], want)
		}
	}
}

func TestLoadWritesOnlyWhatIsMissingOrForeign(t *testing.T) {
	w, s := builtIn(t, "get", MinKeys), newMemoryStore()
	for _, want := range []int{MinKeys, 2} {
		if written, err := w.Load(t.Context(), s, nil); written != want || err != nil {
			t.Errorf("wrote %d keys, want %d: %v", written, want, err)
		}
		delete(s.values, w.Keys()[3])
		s.values[w.Keys()[9]] = []byte("someone else's")
		for _, key := range w.Keys() {
			s.values[key+"/inserted"] = nil
		}
	}
}

// instantStore leaves only the generator's own cost.
type instantStore struct {
	Store
	value []byte
}

func (s instantStore) Get(context.Context, string, string) ([]byte, bool, error) {
	return s.value, true, nil
}

func BenchmarkCheckedRead(b *testing.B) {
	data := &dataset{tenants: []string{sharedTenant}, keys: numberedKeys(1)}
	r := &Run{start: time.Now(), histories: make([]history, 1)}
	c := &caller{run: r, data: data, store: instantStore{value: makeValue(data.keys[0], origin{}, defaultValueBytes)}}
	for b.Loop() {
		c.due = r.perform(c, func(c *caller) error { return c.read(0) })
		c.log.latencies = c.log.latencies[:0]
	}
}
