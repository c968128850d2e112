package heatmap

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// An average would hide a short burst, and a maximum for each address would make an even load grow,
// because each second's points lie at other addresses. So a merged sample keeps seconds apart: all of
// its busiest one, and of the others those places in which they stand out from every busier second.

const (
	// mergeRows is how many places the key space is divided into, to compare seconds.
	mergeRows = 64
	// maxPeakPoints bounds the points of a sample beyond those of its busiest second.
	maxPeakPoints = 96
)

// mergeWithin merges the samples that lie wholly inside the same period. They must be in order of time.
func mergeWithin(samples []Sample, periodOf func(Sample) time.Duration, merged func(from []Sample)) []Sample {
	result := make([]Sample, 0, len(samples))
	for len(samples) > 0 {
		period, inside := periodOf(samples[0]), 0
		for end := samples[0].time.Truncate(period).Add(period); inside < len(samples) && samples[inside].last().Before(end); {
			inside++
		}
		if inside < 2 {
			result, samples = append(result, samples[0]), samples[1:]
			continue
		}
		merged(samples[:inside])
		result, samples = append(result, merge(samples[:inside])), samples[inside:]
	}
	return result
}

// merge returns one sample with the peaks of several, which are in order of time.
func merge(samples []Sample) Sample {
	merged := Sample{time: samples[0].time, hotKeys: hottest(samples, maxHotKeys), nodes: map[keyspace.NodeID]float32{}}
	var seconds [][]Point
	for _, s := range samples {
		merged.lasts = max(merged.lasts, s.last().Sub(merged.time))
		seconds, merged.marks = append(seconds, s.seconds()...), append(merged.marks, s.marks...)
		for node, ops := range s.nodes {
			merged.nodes[node] = max(merged.nodes[node], ops)
		}
	}
	slices.SortStableFunc(seconds, func(a, b []Point) int { return cmp.Compare(total(b), total(a)) })
	merged.points, merged.peaks, merged.marks = seconds[0], peaksOf(seconds, newAxis(samples, mergeRows)), thinMarks(merged.marks)
	return merged
}

// peaksOf takes seconds with the busiest first. It returns the places in which the others stand out most.
func peaksOf(seconds [][]Point, keys axis) [][]Point {
	type peak struct {
		Point
		second int
		excess float32
	}
	var found []peak
	highest := make([]float32, len(keys))
	for second, points := range seconds {
		rows := make([][]Point, len(keys))
		for _, p := range points {
			row := keys.find(p.Address)
			rows[row] = append(rows[row], p)
		}
		for row, points := range rows {
			heat := total(points)
			if second > 0 && heat > highest[row] {
				found = append(found, peak{join(points), second, heat - highest[row]})
			}
			highest[row] = max(highest[row], heat)
		}
	}
	slices.SortStableFunc(found, func(a, b peak) int { return cmp.Compare(b.excess, a.excess) })
	peaks := make([][]Point, len(seconds))
	for _, p := range found[:min(len(found), maxPeakPoints)] {
		peaks[p.second] = append(peaks[p.second], p.Point)
	}
	return slices.Clone(slices.DeleteFunc(peaks, func(points []Point) bool { return len(points) == 0 }))
}
