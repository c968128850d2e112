package heatmap

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const maxColumns = 150

// Draw lays out the window that ends now. The number of rows is an upper bound, and must be at least 1.
// Columns begin at multiples of their length, so they stay the same from call to call.
func (h *History) Draw(now time.Time, window time.Duration, rows int) *pb.HeatMapResponse {
	step := (window + maxColumns*Interval - 1).Truncate(maxColumns*Interval) / maxColumns
	end := now.Truncate(step).Add(step)
	samples, marks := h.since(end.Add(-window.Truncate(step)))
	columns := intoColumns(samples, step, end)
	start := end.Add(-time.Duration(len(columns)) * step)
	drawn := &pb.HeatMapResponse{StartTime: timestamppb.New(start), Step: durationpb.New(step), Columns: uint32(len(columns)), Nodes: drawNodes(columns)}
	keys := newAxis(samples, rows)
	drawn.Rows = drawRows(keys, columns)
	for _, m := range marks {
		first, end := keys.overlap(m.about)
		drawn.Marks = append(drawn.Marks, &pb.HeatMapMark{
			Sequence: m.sequence, Time: timestamppb.New(m.time), Action: m.action, Diagnosis: m.diagnosis, FirstRow: uint32(first), EndRow: uint32(end),
		})
	}
	return drawn
}

// intoColumns groups samples by time, from the first one on. A column in which no sample was
// taken repeats the previous sample.
func intoColumns(samples []Sample, step time.Duration, end time.Time) (columns [][]Sample) {
	if len(samples) == 0 {
		return nil
	}
	next := 0
	for at := samples[0].time.Truncate(step); at.Before(end); at = at.Add(step) {
		first := next
		for next < len(samples) && samples[next].time.Before(at.Add(step)) {
			next++
		}
		columns = append(columns, samples[min(first, next-1):next])
	}
	return columns
}

func drawRows(keys axis, columns [][]Sample) []*pb.HeatMapRow {
	rows := make([]*pb.HeatMapRow, len(keys))
	for i, r := range keys {
		rows[i] = &pb.HeatMapRow{Tenant: string(r.first.Tenant()), First: label(r.first), Last: label(r.last), HotKey: r.hotKey, Heat: make([]float32, len(columns))}
	}
	for i, column := range columns {
		for _, s := range column {
			for _, p := range s.points {
				rows[keys.find(p.Address)].Heat[i] += p.Heat / float32(len(column))
			}
		}
	}
	return rows
}

func label(address keyspace.Address) string {
	if len(address) == maxAddressBytes {
		return address.String() + "…"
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
				load[node][i] += ops / float32(len(column))
			}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(load)) {
		nodes = append(nodes, &pb.HeatMapNode{Id: uint64(node), OpsPerS: load[node]})
	}
	return nodes
}
