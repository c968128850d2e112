package heatmap

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func at(second int) time.Time { return noon.Add(time.Duration(second) * time.Second) }

func item(n int) keyspace.Address {
	return keyspace.Encode("shop", 0, fmt.Appendf(nil, "item/%04d", n))
}

// even is 100 points of heat 1, from item 0 to item 9900.
func even(second int) Sample {
	s := Sample{time: at(second), nodes: map[keyspace.NodeID]float32{1: 100}}
	for n := range 100 {
		s.points = append(s.points, Point{item(100 * n), 1})
	}
	return s
}

func TestAKeyThatWasHotKeepsItsRowAndItsMark(t *testing.T) {
	var h History
	viral := Point{item(4242), 900}
	for second := range 60 {
		s := even(second)
		if second >= 20 && second < 40 {
			s.points, s.hotKeys = append(s.points, viral), []Point{viral}
		}
		h.Add(s)
	}
	h.Mark(&pb.Event{Action: "spread-reads", Time: timestamppb.New(at(22)), Tenant: "shop", Key: []byte("item/4242")})
	h.Mark(&pb.Event{Action: "outcome", Time: timestamppb.New(at(27))})
	h.Mark(&pb.Event{Action: "isolate", Time: timestamppb.New(at(28)), Tenant: "shop"})
	h.Mark(&pb.Event{Action: "node-down", Time: timestamppb.New(at(29))})

	drawn := h.Draw(at(59), 2*time.Minute, 16)
	hot := slices.IndexFunc(drawn.Rows, (*pb.HeatMapRow).GetHotKey)
	if hot < 0 || drawn.Columns != 60 || !drawn.StartTime.AsTime().Equal(noon) {
		t.Fatalf("got %v", drawn)
	}
	if r := drawn.Rows[hot]; r.First != `shop/"item/4242"` || r.Last != r.First || !slices.Equal([]float32{r.Heat[19], r.Heat[20], r.Heat[39], r.Heat[40]}, []float32{0, 900, 900, 0}) {
		t.Errorf("the key's row is %v", r)
	}
	var marks []string
	for _, m := range drawn.Marks {
		marks = append(marks, fmt.Sprint(m.Action, " ", m.FirstRow, m.EndRow))
	}
	if want := []string{fmt.Sprint("spread-reads ", hot, hot+1), fmt.Sprint("isolate 0 ", len(drawn.Rows)), "node-down 0 0"}; !slices.Equal(marks, want) {
		t.Errorf("the marks are %q; want %q", marks, want)
	}
}

// The detector's slices are of equal heat, so a hot range has many of them.
func TestAHotRangeStaysNarrow(t *testing.T) {
	s := even(0)
	for n := 3001; n < 3100; n++ {
		s.points = append(s.points, Point{item(n), 1})
	}
	var h History
	h.Add(s)
	var heat []float32
	for _, r := range h.Draw(at(0), time.Minute, 20).Rows {
		heat = append(heat, r.Heat[0])
	}
	if slices.Sort(heat); len(heat) != 20 || heat[19] < 100 || heat[18] > 5 {
		t.Errorf("the rows have %v; want one with all of the range", heat)
	}
}

func TestAnEmptyHistoryDrawsNothing(t *testing.T) {
	if drawn := new(History).Draw(noon, time.Minute, 8); drawn.Columns != 0 || len(drawn.Rows) != 0 {
		t.Errorf("got %v", drawn)
	}
}

func TestAllHeatIsDrawnWithinTheRowsAskedFor(t *testing.T) {
	addresses := rapid.Custom(func(t *rapid.T) keyspace.Address {
		key := strings.Repeat(rapid.StringOfN(rapid.RuneFrom([]rune("\x00ab/é")), 1, 5, -1).Draw(t, "key"), rapid.SampledFrom([]int{1, 1, 200}).Draw(t, "times"))
		return keyspace.Encode(rapid.SampledFrom([]keyspace.Tenant{"a", "ab", "b"}).Draw(t, "tenant"), keyspace.Lane(rapid.IntRange(0, 2).Draw(t, "lane")), []byte(key))
	})
	rapid.Check(t, func(t *rapid.T) {
		var points []Point
		var total float64
		for range rapid.SampledFrom([]int{1, 5, 40, maxPoints + 1, 300}).Draw(t, "points") {
			p := Point{shorten(addresses.Draw(t, "address")), float32(rapid.IntRange(1, 1000).Draw(t, "heat"))}
			points, total = append(points, p), total+float64(p.Heat)
		}
		s := Sample{time: noon, hotKeys: slices.Clone(points[:min(len(points), maxHotKeys)]), points: thin(points)}
		rows := rapid.IntRange(1, 80).Draw(t, "rows")
		keys, sum := newAxis([]Sample{s}, rows), 0.0
		for i, r := range drawRows(keys, [][]Sample{{s}}) {
			if sum += float64(r.Heat[0]); keys[i].first > keys[i].last || i > 0 && keys[i-1].last >= keys[i].first {
				t.Fatalf("the rows are out of order: %v", keys)
			}
		}
		if len(s.points) > maxPoints || len(keys) > rows || math.Abs(sum-total) > 0.5 {
			t.Fatalf("%d points in %d rows hold %v; want at most %d rows with %v", len(s.points), len(keys), sum, rows, total)
		}
	})
}
