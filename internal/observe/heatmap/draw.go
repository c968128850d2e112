package heatmap

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const maxColumns = 150

// Draw lays out the window that ends now. The number of rows is an upper bound, and must be at least 1.
// Columns begin at multiples of their length, so they stay the same from call to call.
func (h *History) Draw(now time.Time, window time.Duration, rows int) *pb.HeatMapResponse {
	step := (window + maxColumns*Interval - 1).Truncate(maxColumns*Interval) / maxColumns
	end := now.Truncate(step).Add(step)
	from := end.Add(-window.Truncate(step))
	samples, marks := h.contents()
	drawn := &pb.HeatMapResponse{Step: durationpb.New(step)}
	if len(samples) > 0 {
		begins := latest(samples[0].time, now.Add(-MaxWindow))
		drawn.HistoryStartTime, from = timestamppb.New(begins), latest(from, begins.Truncate(step))
	}
	columns := intoColumns(samples, from, end, step)
	drawn.StartTime, drawn.Columns = timestamppb.New(end.Add(-time.Duration(len(columns))*step)), uint32(len(columns))
	samples = slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return from.Sub(s.last()) >= maxPause || !s.time.Before(end) })
	keys := newAxis(samples, rows)
	drawn.Rows, drawn.Nodes, drawn.Gaps = drawRows(keys, columns), drawNodes(columns), drawGaps(columns)
	drawn.Marks = drawMarks(keys, append(slices.Concat(slicex.Map(samples, func(s Sample) []mark { return s.marks })...), marks...), from, step)
	return drawn
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// intoColumns gives each column the samples that reach into it, from the first column that has any.
// A column that has just missed a sample repeats it.
func intoColumns(samples []Sample, from, end time.Time, step time.Duration) (columns [][]Sample) {
	begun := 0
	for at := from; at.Before(end); at = at.Add(step) {
		for begun < len(samples) && samples[begun].time.Before(at.Add(step)) {
			begun++
		}
		column := slicex.Filter(samples[:begun], func(s Sample) bool { return !s.last().Before(at) })
		if len(column) == 0 && begun > 0 && at.Sub(samples[begun-1].last()) < maxPause {
			column = samples[begun-1 : begun]
		}
		if len(columns)+len(column) > 0 {
			columns = append(columns, column)
		}
	}
	return columns
}

func drawGaps(columns [][]Sample) (gaps []*pb.HeatMapGap) {
	for i, column := range columns {
		switch {
		case len(column) > 0:
		case i > 0 && len(columns[i-1]) == 0:
			gaps[len(gaps)-1].EndColumn++
		default:
			gaps = append(gaps, &pb.HeatMapGap{FirstColumn: uint32(i), EndColumn: uint32(i + 1)})
		}
	}
	return gaps
}

func drawMarks(keys axis, marks []mark, from time.Time, step time.Duration) (drawn []*pb.HeatMapMark) {
	byColumn := map[int][]mark{}
	for _, m := range marks {
		if column := int(m.time.Sub(from) / step); !m.time.Before(from) {
			byColumn[column] = append(byColumn[column], m)
		}
	}
	for _, column := range slices.Sorted(maps.Keys(byColumn)) {
		for _, m := range thinMarks(byColumn[column]) {
			first, end := keys.overlap(m.about)
			drawn = append(drawn, &pb.HeatMapMark{
				Sequence: m.sequence, Time: timestamppb.New(m.time), Action: m.action, Diagnosis: m.diagnosis, FirstRow: uint32(first), EndRow: uint32(end),
			})
		}
	}
	return drawn
}

// drawRows gives each cell the heat of its hottest second.
func drawRows(keys axis, columns [][]Sample) []*pb.HeatMapRow {
	rows := make([]*pb.HeatMapRow, len(keys))
	for i, r := range keys {
		rows[i] = &pb.HeatMapRow{Tenant: string(r.first.Tenant()), First: label(r.first), Last: label(r.last), HotKey: r.hotKey, Heat: make([]float32, len(columns))}
	}
	heat := make([]float32, len(keys))
	for i, column := range columns {
		for _, s := range column {
			for _, second := range s.seconds() {
				clear(heat)
				for _, p := range second {
					row := keys.find(p.Address)
					heat[row] += p.Heat
					rows[row].Heat[i] = max(rows[row].Heat[i], heat[row])
				}
			}
		}
	}
	return rows
}

func label(address keyspace.Address) string {
	switch {
	case len(address) == maxAddressBytes:
		return address.String() + "…"
	case address == keyspace.TenantRange(address.Tenant()).Start: // no key is empty, so it has been left out
		return string(address.Tenant()) + "/…"
	}
	return address.String()
}

func drawNodes(columns [][]Sample) (nodes []*pb.HeatMapNode) {
	load := map[keyspace.NodeID][]float32{}
	for i, column := range columns {
		for _, s := range column {
			for node, ops := range s.nodes {
				if load[node] == nil {
					load[node] = make([]float32, len(columns))
				}
				load[node][i] = max(load[node][i], ops)
			}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(load)) {
		nodes = append(nodes, &pb.HeatMapNode{Id: uint64(node), OpsPerS: load[node]})
	}
	return nodes
}
