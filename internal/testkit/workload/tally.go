package workload

import (
	"math"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	// An operation satisfies within apdexTarget, and is tolerated within four times that.
	apdexTarget    = 25 * time.Millisecond
	longestLatency = time.Hour
)

// log is one caller's results since they were last gathered. Its lock is
// contended only at that moment.
type log struct {
	mu        sync.Mutex
	latencies []time.Duration
	gathered  int64
	failures  Failures
}

func (l *log) success(latency time.Duration) {
	l.mu.Lock()
	l.latencies = append(l.latencies, latency)
	l.mu.Unlock()
}

func (l *log) failure(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failures.count(err)
}

func (l *log) completed() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.gathered + int64(len(l.latencies))
}

// take empties the log, which goes on in the spare buffer.
func (l *log) take(spare []time.Duration) ([]time.Duration, Failures) {
	l.mu.Lock()
	defer l.mu.Unlock()
	latencies, failed := l.latencies, l.failures
	l.gathered += int64(len(latencies))
	l.latencies, l.failures = spare[:0], Failures{}
	return latencies, failed
}

// tally sums the callers' logs. One goroutine owns it.
type tally struct {
	logs                 []*log
	elapsed              time.Duration
	inTime               int64                   // operations that succeeded within elapsed
	whole, recent        *hdrhistogram.Histogram // microseconds
	satisfied, tolerated int64
	failures             Failures
	timeline             []Second
	spare                []time.Duration
}

func newTally() *tally {
	histogram := func() *hdrhistogram.Histogram { return hdrhistogram.New(1, longestLatency.Microseconds(), 3) }
	return &tally{whole: histogram(), recent: histogram()}
}

// gather moves the callers' logs into recent and the totals.
func (t *tally) gather() (failed Failures) {
	t.recent.Reset()
	for _, l := range t.logs {
		latencies, f := l.take(t.spare)
		failed.Add(f)
		for _, latency := range latencies {
			_ = t.recent.RecordValue(min(latency, longestLatency).Microseconds()) // fails only out of range
			if latency <= apdexTarget {
				t.satisfied++
			} else if latency <= 4*apdexTarget {
				t.tolerated++
			}
		}
		t.spare = latencies
	}
	t.whole.Merge(t.recent)
	t.failures.Add(failed)
	return failed
}

func (t *tally) closeSecond(now time.Duration) Second {
	failed := t.gather()
	second := Second{
		Second:  int(t.elapsed / time.Second),
		OpsPerS: perSecond(t.recent.TotalCount(), now-t.elapsed),
		P50Ms:   milliseconds(t.recent, 50), P99Ms: milliseconds(t.recent, 99),
		Refused: failed.Refused, Errors: failed.Errors, Wrong: failed.Wrong, Events: []Event{},
	}
	t.elapsed, t.inTime = now, t.whole.TotalCount()
	t.timeline = append(t.timeline, second)
	return second
}

// closeLate counts the calls that were open at the end. They add nothing to the
// throughput, but leaving them out would hide the slowest.
func (t *tally) closeLate() {
	failed := t.gather()
	if n := len(t.timeline); n > 0 {
		t.timeline[n-1].Refused += failed.Refused
		t.timeline[n-1].Errors += failed.Errors
		t.timeline[n-1].Wrong += failed.Wrong
	}
}

func (t *tally) report(name string, start time.Time, unsent int64) Report {
	r := Report{
		Workload: name, Start: start, Seconds: t.elapsed.Round(time.Millisecond).Seconds(),
		Operations: t.whole.TotalCount(), OpsPerS: perSecond(t.inTime, t.elapsed),
		P50Ms: milliseconds(t.whole, 50), P99Ms: milliseconds(t.whole, 99), MaxMs: milliseconds(t.whole, 100),
		Failures: t.failures, Unsent: unsent, Timeline: t.timeline,
	}
	if all := r.Operations + r.Refused + r.Errors + r.Wrong + r.Unsent; all > 0 {
		r.Apdex = math.Round(1000*(float64(t.satisfied)+float64(t.tolerated)/2)/float64(all)) / 1000
	}
	return r
}

func perSecond(count int64, period time.Duration) float64 {
	if period <= 0 {
		return 0
	}
	return math.Round(10*float64(count)/period.Seconds()) / 10
}

func milliseconds(h *hdrhistogram.Histogram, percentile float64) float64 {
	return float64(h.ValueAtPercentile(percentile)) / 1000
}
