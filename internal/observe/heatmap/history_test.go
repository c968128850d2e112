package heatmap

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const hour, day = 3600, 24 * 3600

// disk stands for the system partition. It refuses writes once it has taken as many as its limit, if it has one.
type disk struct {
	pages         map[int64]*peerpb.HeatPage
	writes, limit int
}

func newDisk() *disk { return &disk{pages: map[int64]*peerpb.HeatPage{}} }

func (d *disk) write(page *peerpb.HeatPage) error {
	if d.limit > 0 && d.writes >= d.limit {
		return errors.New("no leader")
	}
	d.writes++
	if d.pages[page.GetStart()] = page; len(page.GetSamples()) == 0 {
		delete(d.pages, page.GetStart())
	}
	return nil
}

// takeOver returns the history of a new controller.
func (d *disk) takeOver(second int) *History {
	var pages []*peerpb.HeatPage
	for _, start := range slices.Sorted(maps.Keys(d.pages)) {
		pages = append(pages, d.pages[start])
	}
	h := new(History)
	h.Restore(at(second), pages)
	return h
}

// run adds a sample every stride seconds, and saves as a controller does.
func (d *disk) run(h *History, from, to, stride int, load func(second int) []Point) {
	for second := from; second < to; second += stride {
		points := load(second)
		h.Add(Take(at(second), map[keyspace.NodeID]float32{1: total(points)}, points, nil))
		if stride > 1 || second%6 == 5 {
			_ = h.Save(at(second), false, d.write)
		}
	}
}

func (d *disk) holds(text string) bool { return strings.Contains(fmt.Sprint(d.pages), text) }

func nothing(int) []Point { return nil }

func only(points ...Point) func(int) []Point { return func(int) []Point { return points } }

func peakOf(drawn *pb.HeatMapResponse, tenant string) (peak float32) {
	for _, r := range drawn.GetRows() {
		if r.GetTenant() == tenant {
			peak = max(peak, slices.Max(r.GetHeat()))
		}
	}
	return peak
}

func TestBurstsKeepTheirRatesAndTimesForADayOverChangesOfController(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type burst struct {
			tenant string
			began  int
			heat   float32
		}
		var bursts []burst
		d, h, now := newDisk(), new(History), rapid.IntRange(0, 600).Draw(t, "start")
		background := func(second int) []Point { return []Point{{item(second * 7919 % 10000), 50}} }
		for i := range rapid.IntRange(1, 4).Draw(t, "bursts") {
			b := burst{fmt.Sprint("burst", i), now, float32(rapid.IntRange(1, 9000).Draw(t, "heat"))}
			key := Point{keyspace.Encode(keyspace.Tenant(b.tenant), 0, []byte("k")), b.heat}
			d.run(h, now, now+10, 1, func(second int) []Point { return append(background(second), key) })
			d.run(h, now+10, now+16, 1, background)
			bursts, now = append(bursts, b), now+16
		}
		for _, later := range []int{16 * 60, hour - 200, 6 * hour, day - 1500} {
			end := bursts[0].began + later
			if rapid.Bool().Draw(t, "writes fail halfway") {
				d.limit = d.writes + rapid.IntRange(1, 9).Draw(t, "writes")
			}
			d.run(h, now, end, (end-now)/5, background)
			if d.limit, now = 0, end; rapid.Bool().Draw(t, "new controller") {
				h = d.takeOver(now)
			}
			window := MaxWindow
			if later < hour {
				window = time.Hour
			}
			drawn := h.Draw(at(now), window, 32)
			for _, b := range bursts {
				row := slices.IndexFunc(drawn.Rows, func(r *pb.HeatMapRow) bool { return r.GetTenant() == b.tenant })
				column := int(at(b.began).Sub(drawn.StartTime.AsTime()) / drawn.Step.AsDuration())
				if row < 0 || peakOf(drawn, b.tenant) != b.heat || slices.Max(drawn.Rows[row].Heat[column:column+2]) != b.heat {
					t.Fatalf("%d s later, %+v is drawn as %v", later, b, drawn)
				}
			}
		}
	})
}

// Each second's points lie at other addresses, as the detector's do.
func TestMergingNeitherGrowsNorShrinksAnEvenLoad(t *testing.T) {
	random, h := rand.New(rand.NewPCG(1, 2)), new(History)
	for second := range 96 {
		points := make([]Point, 250)
		for i := range points {
			points[i] = Point{item(40*i + random.IntN(40)), 4}
		}
		h.Add(Take(at(second), nil, points, nil))
	}
	for _, later := range []int{400, 1000, 2 * hour, 7 * hour} {
		h.Add(Sample{time: at(later)})
		if peak := peakOf(h.Draw(at(later), MaxWindow, 1), "shop"); peak != 1000 {
			t.Errorf("after %d s, a steady 1000 is drawn as %v", later, peak)
		}
		for _, s := range h.samples {
			if points := len(slices.Concat(s.seconds()...)); points > maxPoints+maxPeakPoints {
				t.Fatalf("a sample has %d points", points)
			}
		}
	}
}

func TestTheHistoryIsBoundedAndHasNoHoles(t *testing.T) {
	d, h := newDisk(), new(History)
	const seconds = day + hour
	d.run(h, 0, seconds-hour, 144, only(Point{item(1), 5}))
	d.run(h, seconds-hour, seconds-1000, 12, only(Point{item(1), 5}))
	d.run(h, seconds-1000, seconds, 1, func(second int) []Point {
		for range 20 {
			h.Mark(&pb.Event{Action: "split", Time: timestamppb.New(at(second))})
		}
		return []Point{{item(1), 5}}
	})
	if len(h.samples) > 780 || len(d.pages) > 520 {
		t.Errorf("it keeps %d samples and %d pages", len(h.samples), len(d.pages))
	}
	for _, window := range []time.Duration{time.Second, 5 * time.Minute, 7 * time.Minute, 15 * time.Minute, time.Hour, 6 * time.Hour, MaxWindow} {
		drawn := h.Draw(at(seconds-1), window, 1)
		covered := time.Duration(drawn.Columns) * drawn.Step.AsDuration()
		if drawn.Columns > maxColumns || covered > window || covered < window*95/100 || len(drawn.Gaps) > 0 || len(drawn.Marks) > maxColumns*maxMarks {
			t.Errorf("a window of %s has %d columns of %s, %d marks and the gaps %v", window, drawn.Columns, drawn.Step.AsDuration(), len(drawn.Marks), drawn.Gaps)
		}
		if heat := slices.Concat(drawn.Rows[0].Heat, drawn.Nodes[0].OpsPerS); slices.Min(heat) != 5 || slices.Max(heat) != 5 {
			t.Errorf("a window of %s shows a steady 5 as %v", window, heat)
		}
	}
	if h = d.takeOver(3 * day); h.Save(at(3*day+hour), false, d.write) != nil || len(d.pages) > 0 {
		t.Errorf("two days later, %d pages are left", len(d.pages))
	}
}

func TestNoLoadIsToldFromNoDataAndCostsFewWrites(t *testing.T) {
	d := newDisk()
	h := d.takeOver(0)
	if d.run(h, 0, 599, 1, nothing); d.writes > 0 {
		t.Errorf("the first idle minutes took %d writes", d.writes)
	}
	if d.run(h, 599, 1210, 1, nothing); d.writes != 2 || len(h.samples) != 1 {
		t.Errorf("twenty idle minutes took %d writes and %d samples", d.writes, len(h.samples))
	}
	h = d.takeOver(2400)
	d.run(h, 2400, 2448, 1, nothing)
	drawn := h.Draw(at(2447), time.Hour, 8)
	if !drawn.HistoryStartTime.AsTime().Equal(noon) || drawn.Columns != 102 || len(drawn.Gaps) != 1 || drawn.Gaps[0].FirstColumn != 51 || drawn.Gaps[0].EndColumn != 100 {
		t.Errorf("got %v", drawn)
	}
}

func TestLoadAheadOfAClockThatWasSetBackIsDropped(t *testing.T) {
	d := newDisk()
	d.run(new(History), 0, 60, 1, only(Point{item(1), 5}))
	h := d.takeOver(29)
	d.run(h, 30, 36, 1, only(Point{item(1), 7}))
	if heat := d.takeOver(36).Draw(at(35), time.Minute, 1).Rows[0].Heat; len(d.pages) != 6 || heat[29] != 5 || heat[30] != 7 {
		t.Errorf("%d pages hold %v", len(d.pages), heat)
	}
}

func TestKeysLeaveTheStoredPagesButTheirLoadStays(t *testing.T) {
	secret := func(tenant keyspace.Tenant) Point {
		return Point{keyspace.Encode(tenant, 0, []byte("secret-of-"+tenant)), 9}
	}
	d, h := newDisk(), new(History)
	h.Mark(&pb.Event{Action: "salt", Time: timestamppb.New(at(0)), Tenant: "gone", Key: []byte("secret-of-gone")})
	h.Add(Take(at(0), nil, []Point{secret("gone")}, []Point{secret("gone")}))
	load := only(secret("gone"), secret("gone:3"), secret("stays"))
	d.run(h, 1, 30, 1, load)
	h.Forget("gone", at(30))
	d.run(h, 30, 36, 1, load) // reports lag behind
	if drawn := d.takeOver(36).Draw(at(35), time.Minute, 8); d.holds("secret-of-gone") || !d.holds("secret-of-stays") || peakOf(drawn, "gone") != 9 || len(drawn.Marks) != 1 {
		t.Errorf("after a deletion, the pages are %v", d.pages)
	}
	h = d.takeOver(36)
	if err := h.Save(at(36), true, d.write); err != nil || d.holds("secret") || peakOf(d.takeOver(36).Draw(at(35), time.Minute, 8), "stays") != 9 {
		t.Errorf("without keys, the pages are %v (error: %v)", d.pages, err)
	}
}

func TestARemedyKeepsItsMarkAmongManyMoves(t *testing.T) {
	marks := append(slices.Repeat([]mark{{action: "move-leader"}}, 30), mark{action: "salt"})
	if kept := thinMarks(marks); len(kept) != maxMarks || kept[maxMarks-1].action != "salt" {
		t.Errorf("got %v", kept)
	}
}
