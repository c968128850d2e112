package hotspot

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func address(key string) keyspace.Address { return keyspace.Encode("shop", 0, []byte(key)) }

func get(key string) Request {
	return Request{Partition: 2, Address: address(key), Kind: pb.Kind_KIND_GET, Count: 1}
}

// rig is three nodes, each of which serves the keys that hash to it.
type rig struct {
	now       time.Time
	random    *rand.Rand
	detectors []*Detector
	collector Collector
}

func newRig() *rig {
	return &rig{now: time.Unix(1e9, 0), random: rand.New(rand.NewPCG(1, 2)), detectors: []*Detector{NewDetector(1), NewDetector(2), NewDetector(3)}}
}

func (r *rig) cold() Request { return get(fmt.Sprintf("cold/%06d", r.random.IntN(100_000))) }

// run sends requests at a rate, and returns the view once the time has passed.
func (r *rig) run(d time.Duration, perSecond int, next func() Request) *View {
	start, n := r.now, int(d.Seconds()*float64(perSecond))
	for i := range n {
		request := next()
		node := hashString(0, string(request.Address)) % uint64(len(r.detectors))
		r.detectors[node].Observe(start.Add(d*time.Duration(i)/time.Duration(n)), request)
	}
	r.now = start.Add(d)
	for i, detector := range r.detectors {
		r.collector.Add(r.now, keyspace.NodeID(i+1), detector.Report(r.now))
	}
	whole := keyspace.Route{Descriptor: keyspace.Descriptor{ID: 2, Range: keyspace.UserRange}}
	return r.collector.View(r.now, Scale{LiveNodes: len(r.detectors), Floor: 500, Directory: keyspace.Directory{whole}})
}

// mixed gives the request with a chance, and else a cold read.
func (r *rig) mixed(chance float64, request Request) func() Request {
	return func() Request {
		if r.random.Float64() < chance {
			return request
		}
		return r.cold()
	}
}

func wantNear(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if !(math.Abs(got-want) <= want*within) {
		t.Errorf("%s is %.4g, want %.4g ± %.0f%%", what, got, want, 100*within)
	}
}

// wantTopTen loops over a trace, and wants nine of its ten busiest keys among the
// first twelve at every second from the fifth on, with shares within a fifth.
func wantTopTen(t *testing.T, trace []string, perSecond, seconds int) {
	counts := map[string]int{}
	for _, key := range trace {
		counts[key]++
	}
	truth := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })[:10]
	r, i := newRig(), -1
	next := func() Request { i++; return get(trace[i%len(trace)]) }
	r.run(4*time.Second, perSecond, next)
	for second := 5; second <= seconds; second++ {
		view, found := r.run(time.Second, perSecond, next), 0
		for _, key := range view.Keys[:12] {
			if _, _, name := key.Address.Decode(); slices.Contains(truth, string(name)) {
				found++
				wantNear(t, fmt.Sprintf("at %d a second, after %d s, the share of %s", perSecond, second, name),
					key.Share, float64(counts[string(name)])/float64(len(trace)), 0.2)
			}
		}
		if found < 9 {
			t.Errorf("at %d a second, after %d s, only %d of the top ten are listed", perSecond, second, found)
		}
	}
}

func TestRanksKeysWhosePopularityDrifts(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	zipf := rand.NewZipf(random, 1.01, 8, 20_000)
	var trace []string
	for len(trace) < 40_000 {
		// Each key is absent from one quarter of the trace.
		if rank := int(zipf.Uint64()); rank%4 != len(trace)/10_000 {
			trace = append(trace, fmt.Sprint("product/", rank))
		}
	}
	wantTopTen(t, trace, 20_000, 12)
	wantTopTen(t, trace, 100_000, 8)
}

func TestRanksTheKeysOfARealTrace(t *testing.T) {
	path := os.Getenv("HEATSINK_TRACE")
	if path == "" {
		t.Skip("set HEATSINK_TRACE to a file with one key a line")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, perSecond := range []int{20_000, 50_000, 150_000} {
		wantTopTen(t, strings.Fields(string(text)), perSecond, 30)
	}
}

func TestViralKeyIsNamedAtOnceAndLeavesWhenItStops(t *testing.T) {
	r := newRig()
	r.run(11*time.Second, 10_000, r.cold)
	view := r.run(ReportInterval, 10_000, r.mixed(0.9, get("viral")))
	if top := view.Keys[0]; top.Address != address("viral") || top.Diagnosis != ReadHotKey {
		t.Errorf("one report after the onset, the busiest key is %+v", top)
	}
	view = r.run(5*time.Second, 10_000, r.mixed(0.9, get("viral")))
	wantNear(t, "its share", view.Keys[0].Share, 0.9, 0.03)
	if d := view.Partition(2).Diagnosis; d != "" {
		t.Errorf("its partition is diagnosed %s", d)
	}
	r.run(time.Second, 10_000, r.cold)
	for i := range 24 {
		if key := r.run(ReportInterval, 10_000, r.cold).Key(address("viral")); key.Heat() > 0 {
			t.Fatalf("%d reports after it stopped, it still shows as %+v", i+3, key)
		}
	}
}

func TestDiagnoses(t *testing.T) {
	of := func(kind pb.Kind, bytes, count int) Request {
		return Request{Partition: 2, Address: address("it"), Kind: kind, Bytes: bytes, Count: count, Absorbed: count - 1}
	}
	for _, c := range []struct {
		name           string
		perSecond      int
		chance         float64
		request        Request
		key, partition Diagnosis
	}{
		{"reads", 3000, 0.9, of(pb.Kind_KIND_GET, 8, 1), ReadHotKey, ""},
		{"puts", 3000, 0.9, of(pb.Kind_KIND_PUT, 8, 1), WriteHotKey, ""},
		{"increments", 3000, 0.9, of(pb.Kind_KIND_INCREMENT, 8, 1), WriteHotKey, ""},
		{"adds", 3000, 0.9, of(pb.Kind_KIND_ADD, 8, 1), WriteHotCounter, ""},
		{"a few large puts", 20, 1, of(pb.Kind_KIND_PUT, 1<<20, 1), WriteHotKey, ""},
		{"a few reads that stand for many", 20, 1, of(pb.Kind_KIND_GET, 8, 100), ReadHotKey, ""},
		{"scans from one key", 3000, 0.9, of(pb.Kind_KIND_SCAN, 8, 1), "", HotRange},
		{"below the floor", 400, 1, of(pb.Kind_KIND_GET, 8, 1), "", ""},
		{"below half a fair share", 20_000, 0.1, of(pb.Kind_KIND_GET, 8, 1), "", HotRange},
	} {
		r := newRig()
		view := r.run(2*time.Second, c.perSecond, r.mixed(c.chance, c.request))
		if key, partition := view.Key(address("it")).Diagnosis, view.Partition(2).Diagnosis; key != c.key || partition != c.partition {
			t.Errorf("%s: the key is %q and the partition %q, want %q and %q", c.name, key, partition, c.key, c.partition)
		}
	}
}

func TestSamplingKeepsRatesTrue(t *testing.T) {
	r := newRig()
	large := Request{Partition: 3, Address: keyspace.Encode("video", 0, nil), Kind: pb.Kind_KIND_GET, Bytes: 1 << 20, Count: 5, Absorbed: 4, Caller: "bot"}
	view := r.run(2*time.Second, 200_000, r.mixed(0.002, large))
	wantNear(t, "operations served", view.Total.Served(), 200_000, 0.03)
	wantNear(t, "reads of the large value", view.Partition(3).Reads, 2000, 0.15)
	wantNear(t, "bytes", view.Total.ReadBytes, 400<<20, 0.15)
	if len(view.Tenants) != 2 || len(view.Callers) != 1 || view.Callers[0].Name != "bot" {
		t.Errorf("tenants %v, callers %v", view.Tenants, view.Callers)
	}
	wantNear(t, "a trickle after the flood", r.run(3*time.Second, 100, r.cold).Total.Reads, 100, 0.02)
}

func TestProfileFindsTheLoadMedian(t *testing.T) {
	r := newRig()
	view := r.run(2*time.Second, 30_000, func() Request {
		return get(fmt.Sprintf("%s%04d", strings.Repeat("long/", 50), int(math.Pow(r.random.Float64(), 2)*10_000)))
	})
	var below Heat
	for _, s := range view.Profile(keyspace.Descriptor{ID: 2, Range: keyspace.UserRange}) {
		if s.Start < address(strings.Repeat("long/", 50)+"2500") {
			below += s.Heat
		}
	}
	wantNear(t, "the heat below the true median", float64(below), 15_000, 0.05)
}

func TestProfileLeavesOutTheLoadFromBeforeARise(t *testing.T) {
	r := newRig()
	r.run(2*time.Second, 3000, r.cold)
	view := r.run(750*time.Millisecond, 7500, func() Request { return get(fmt.Sprintf("hot/%04d", r.random.IntN(1000))) })
	profile := view.Profile(keyspace.Descriptor{ID: 2, Range: keyspace.UserRange})
	if len(profile) == 0 || profile[0].Start < address("hot/") {
		t.Errorf("want a profile of only the hot keys, got %v", profile[:min(len(profile), 1)])
	}
}

func TestMemoryAndReportsAreBounded(t *testing.T) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before, d, now := heap(), NewDetector(1), time.Unix(1e9, 0)
	padding := strings.Repeat("x", 4096)
	for i := range 30_000 {
		now = now.Add(100 * time.Microsecond)
		a := keyspace.Encode(keyspace.Tenant(fmt.Sprint("tenant", i)), 0, []byte(padding))
		d.Observe(now, Request{Partition: keyspace.PartitionID(i), Address: a, ScanEnd: a.Next(), Kind: pb.Kind(1 + i%7), Caller: fmt.Sprint(i, padding)})
	}
	if size := proto.Size(d.Report(now)); size > 128<<10 {
		t.Errorf("the report has %d bytes", size)
	}
	if held := heap() - before; held > 16<<20 {
		t.Errorf("the detector holds %.0f bytes", held)
	}
	runtime.KeepAlive(d)
}

func TestClockJumpsDoNotStopTheWindows(t *testing.T) {
	r := newRig()
	for _, jump := range []time.Duration{0, -time.Hour, 24 * 365 * time.Hour} {
		r.now = r.now.Add(jump)
		wantNear(t, fmt.Sprint("the rate after a jump of ", jump), r.run(2*time.Second, 1000, r.cold).Total.Reads, 1000, 0.02)
	}
}

func TestCollectorDropsLateStaleAndBrokenReports(t *testing.T) {
	var c Collector
	now := time.Unix(1e9, 0)
	report := func(made time.Duration, reads float32) *peerpb.LoadReport {
		return &peerpb.LoadReport{Time: now.Add(made).UnixNano(), Total: &peerpb.Usage{Recent: &peerpb.Traffic{Reads: reads}}}
	}
	c.Add(now, 1, report(0, 100))
	c.Add(now, 1, report(-time.Second, 7))
	c.Add(now, 2, report(0, float32(math.NaN())))
	c.Add(now, 3, nil)
	if reads := c.View(now, Scale{}).Total.Reads; reads != 100 {
		t.Errorf("%v reads a second, want 100", reads)
	}
	if nodes := c.View(now.Add(2*reportLife), Scale{}).Nodes; len(nodes) > 0 {
		t.Errorf("stale reports are still in use: %v", nodes)
	}
}

func TestConcurrentCallersLoseNothing(t *testing.T) {
	d, now := NewDetector(1), time.Unix(1e9, 0)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 50 {
				d.Observe(now, get("a"), get("b"))
				d.Report(now)
			}
		})
	}
	callers.Wait()
	wantNear(t, "reads", float64(d.Report(now).GetTotal().GetRecent().GetReads()), 400, 0)
}

func benchmarkDetector(perSecond int) (*Detector, func() time.Time) {
	r, d := newRig(), NewDetector(1)
	requests := make([]Request, 1<<14)
	for i := range requests {
		requests[i] = r.cold()
		requests[i].Caller = "checkout"
	}
	i := 0
	return d, func() time.Time {
		i = (i + 16) % len(requests)
		r.now = r.now.Add(16 * time.Second / time.Duration(perSecond))
		d.Observe(r.now, requests[i:i+16]...)
		return r.now
	}
}

func BenchmarkObserve(b *testing.B) {
	for _, perSecond := range []int{5000, 100_000} {
		b.Run(fmt.Sprint(perSecond, "_a_second"), func(b *testing.B) {
			_, batch := benchmarkDetector(perSecond)
			for b.Loop() {
				batch()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(16*b.N), "ns/request")
		})
	}
}

func BenchmarkReport(b *testing.B) {
	d, batch := benchmarkDetector(100_000)
	for range 20_000 {
		batch()
	}
	now := batch()
	for b.Loop() {
		d.Report(now)
	}
}

func TestAClientsCacheHidesNobodyElsesHeat(t *testing.T) {
	r, busy, cached := newRig(), get("busy"), get("cached")
	busy.Kind, cached.Count, cached.Absorbed = pb.Kind_KIND_PUT, 10_001, 10_000
	others := r.mixed(0.8, busy)
	view := r.run(2*time.Second, 5000, func() Request {
		if r.random.IntN(100) == 0 {
			return cached
		}
		return others()
	})
	if busy, cached := view.Key(busy.Address), view.Key(cached.Address); busy.Diagnosis != WriteHotKey || cached.Diagnosis != ReadHotKey {
		t.Errorf("with a threshold of %.0f, the keys are %+v and %+v", view.Hot, busy, cached)
	}
}
