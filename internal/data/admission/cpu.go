package admission

import (
	"runtime/metrics"
	"time"
)

// A node is short of CPU while its goroutines wait longer than this for one, on average.
const shortWait = time.Millisecond

// SchedulerWait returns a function that tells how long this process's goroutines have waited
// for a CPU since it was last called, on average. That includes the time for which a CPU quota
// stopped the process. The runtime measures it anyway, so asking costs no probe.
func SchedulerWait() func() time.Duration {
	reading := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
	var lastCount uint64
	var lastSeconds float64
	return func() time.Duration {
		metrics.Read(reading)
		histogram := reading[0].Value.Float64Histogram()
		var count uint64
		var seconds float64
		for i, n := range histogram.Counts {
			count, seconds = count+n, seconds+float64(n)*max(0, histogram.Buckets[i])
		}
		mean := (seconds - lastSeconds) / float64(max(count-lastCount, 1))
		lastCount, lastSeconds = count, seconds
		return time.Duration(mean * float64(time.Second))
	}
}
