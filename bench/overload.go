package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

const (
	overloadFactor = 5
	// How long a load of batches runs before it is measured.
	rampUp = time.Second
	// How long it is measured, unless it is the overload itself.
	peakTime = 4 * time.Second
)

// The peak is the best throughput among these numbers of concurrent batches.
var peakCallers = []int{6, 24, 96}

// overload is what became of a cluster that was offered several times its capacity.
type overload struct {
	peakOpsPerS, afterOpsPerS float64
	offeredOpsPerS            float64
	refusedWrites, lateWrites int64
	memoryShare               float64 // the highest of any node, over its budget
	leadersLost               int
}

func (o overload) String() string {
	return fmt.Sprintf("peak %.0f, offered %.0f, afterwards %.0f, %d writes refused and %d late, memory %.0f%%, %d leaders lost",
		o.peakOpsPerS, o.offeredOpsPerS, o.afterOpsPerS, o.refusedWrites, o.lateWrites, 100*o.memoryShare, o.leadersLost)
}

func overloadChecks() []check {
	useful := reading("useful", "useful throughput ÷ its peak", flooded, atLeast, 0.8, func(t trial) float64 { return t.opsPerS / t.peakOpsPerS })
	useful.throughput = true
	return []check{
		useful,
		// This is below the overload factor if callers were held up, or were told to wait for long.
		reading("useful", "writes sent ÷ its peak", flooded, unbound, 0, func(t trial) float64 { return t.offeredOpsPerS / t.peakOpsPerS }),
		reading("useful", "throughput afterwards ÷ its peak", flooded, unbound, 0, func(t trial) float64 { return t.afterOpsPerS / t.peakOpsPerS }),
		reading("memory", "peak memory ÷ budget", flooded, atMost, 1, func(t trial) float64 { return t.memoryShare }).ofWorstPair(),
		reading("leaders", "leaders lost", flooded, atMost, 0, func(t trial) float64 { return float64(t.leadersLost) }).ofWorstPair(),
	}
}

// flood finds the capped cluster's peak, offers it several times that, and then sees whether
// it has recovered.
func (l *cappedRig) flood(ctx context.Context, c *cluster, w *workload.Workload, s side, lasting time.Duration) (t trial, err error) {
	writers := newBatchWriters(c.conns, w)
	defer func() { err = errors.Join(err, l.caps.lift()) }()
	if err := errors.Join(c.configure(ctx, s), l.caps.limit(l.options.cpuPercent)); err != nil {
		return t, err
	}
	measure := func(callers int, rate float64, lasting time.Duration) (period, *batchLoad, error) {
		load := writers.start(ctx, callers, rate)
		defer load.stop()
		syncx.Sleep(ctx, rampUp) // measuring fails if the context has ended
		p, err := l.measure(ctx, load.useful.Load, lasting)
		return p, load, err
	}

	var peaks []float64
	for _, callers := range peakCallers {
		p, _, err := measure(callers, 0, peakTime)
		if err != nil {
			return t, err
		}
		peaks = append(peaks, p.opsPerS)
	}
	peak := slices.Max(peaks)
	if peak == 0 {
		return t, errors.New("no batch was written in time, even without overload")
	}
	before, err := c.leaderships(ctx)
	if err != nil {
		return t, err
	}
	// Enough callers to keep up the rate even if every batch takes until its deadline.
	rate := overloadFactor * peak
	var load *batchLoad
	t.period, load, err = measure(1+int(rate/batchWrites*batchDeadline.Seconds()), rate, lasting)
	if err != nil {
		return t, err
	}
	t.overload = overload{peakOpsPerS: peak, refusedWrites: load.refused.Load(), lateWrites: load.late.Load()}
	t.offeredOpsPerS, t.failure = float64(load.sent.Load())/(rampUp+lasting).Seconds(), load.failure()
	after, _, err := measure(peakCallers[slices.Index(peaks, peak)], 0, peakTime)
	if t.afterOpsPerS = after.opsPerS; err != nil {
		return t, err
	}
	if t.leadersLost, err = before.lost(ctx, c); err != nil {
		return t, err
	}
	peakBytes, err := c.mostMemory(peakResident)
	t.memoryShare = float64(peakBytes) / float64(l.memoryMiB*mebibyte)
	return t, err
}
