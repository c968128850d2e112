package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A throughput counts only within these bounds. Outside them, it measures the load generator.
const (
	leastThrottled = 0.90
	mostBusy       = 0.85
)

// period is what was measured over one stretch of load.
type period struct {
	began     time.Time
	opsPerS   float64
	seconds   []float64 // the throughput of each second
	shares    []float64 // of the operations at the end, by node
	throttled []float64 // the fraction of cgroup periods, by node
	busy      float64   // the fraction of all the machine's cores
	generator float64   // the part of busy that this process used
	// These are set for load at a fixed rate. They are the bystanders', if there are any.
	p99Ms, apdex, unsentShare float64
	timeline                  []workload.Second
}

// latencyIn describes the latencies of one second, if the load had a fixed rate.
func (p period) latencyIn(second int) string {
	if second >= len(p.timeline) {
		return ""
	}
	return fmt.Sprintf(", p50 %4.0f ms, p99 %4.0f ms", p.timeline[second].P50Ms, p.timeline[second].P99Ms)
}

// trial is what one run of one side measured.
type trial struct {
	// period is the incident from its onset, or the only load if there is no incident.
	period
	// even is the load before the onset, and alone the bystanders' without the offender.
	even, alone period
	rate        float64 // the operations a second that a paced side was offered
	failure     string  // describes the calls that failed or were answered wrongly
	salted      bool
	events      []*pb.Event
	// These cover the whole trial. A refused call is not a failure.
	refused, bystandersRefused int64
	// These are for the peers and scale commands.
	p50Ms, cores float64
	cpuMicros    float64 // for one operation, summed over the store's servers
	memoryBytes  int64
	took         time.Duration
	levels       [3]levels // the means over each third of a long run
	detail       string    // says at what size the trial ran, or what else its row should show
	response
	overload
}

// unsaturated says why the nodes' caps were not what limited throughput, if they were not.
// It is enough that the even load reached them, since an incident that then leaves the nodes
// idle is a result, and not a fault of the measurement. Unless the figure is made from the even
// load, it is also enough that the incident reached them.
func (t trial) unsaturated(ofEven bool) string {
	throttled := t.even.throttled
	if !ofEven {
		throttled = slices.Concat(throttled, t.throttled)
	}
	if busiest := slices.Max(throttled); busiest < leastThrottled {
		return fmt.Sprintf("the busiest node was throttled in only %.0f%% of periods", 100*busiest)
	}
	return t.crowded()
}

// crowded says so if the machine itself was a limit.
func (t trial) crowded() string {
	if busy := max(t.busy, t.even.busy, t.alone.busy); busy >= mostBusy {
		return fmt.Sprintf("the machine was %.0f%% busy", 100*busy)
	}
	return ""
}

func (t trial) String() string {
	text := t.row("").String()
	if t.throttled != nil {
		text += fmt.Sprintf(", throttled %s, machine %.0f%% (generator %.0f%%)", formatShares(t.throttled), 100*t.busy, 100*t.generator)
	}
	if t.apdex > 0 {
		text += fmt.Sprintf(", Apdex %.3f", t.apdex)
	}
	if t.watched {
		text += ", " + t.response.String()
	}
	if t.peakOpsPerS > 0 {
		text += ", " + t.overload.String()
	}
	if t.refused+t.bystandersRefused > 0 {
		text += fmt.Sprintf(", %d calls refused, and %d attempts of bystanders", t.refused, t.bystandersRefused)
	}
	if t.failure != "" {
		text += ", " + t.failure
	}
	return text
}

// printSeconds shows the throughput of each second, counted from the onset, and after it
// the events that came in that second.
func (t trial) printSeconds() {
	events, reference := t.events, cmp.Or(t.even.opsPerS, t.opsPerS)
	for _, p := range []period{t.even, t.alone, t.period} {
		for i, rate := range p.seconds {
			second := p.began.Add(time.Duration(i) * time.Second)
			progressf("    %+4.0f s %7.0f ops/s %5.2f of even%s", second.Sub(t.began).Seconds(), rate, rate/reference, p.latencyIn(i))
			for ; len(events) > 0 && events[0].Time.AsTime().Sub(second) < time.Second; events = events[1:] {
				e := events[0]
				progressf("           %+.1f s %s %s: %s", e.Time.AsTime().Sub(t.began).Seconds(), e.Action, e.Subject, e.Reason)
			}
		}
		if p.shares != nil {
			progressf("    shares %s, throttled %s", formatShares(p.shares), formatShares(p.throttled))
		}
	}
}
