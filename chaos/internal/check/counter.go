package check

import (
	"fmt"
	"strconv"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkCounters requires each reading of a counter to include all writes that were acknowledged
// before it began, and none that began after it ended. Deltas are positive. An Increment counts as
// a write, and as a reading that includes that write.
func checkCounters(calls []history.Call) Report {
	report := Report{Name: "counters"}
	keys := byKey(calls)
	count := 0
	for _, calls := range keys {
		writes := filter(calls, func(c history.Call) bool { return c.Request.IsWrite() && c.Reply.Outcome != history.Refused })
		readings := filter(calls, func(c history.Call) bool { return done(c) && c.Request.Kind != history.Add })
		seen := newHighWater(readings, readingOf)
		count += len(readings)
		for _, reading := range readings {
			checkReading(&report, reading, writes, seen)
		}
	}
	report.Covered = fmt.Sprintf("%d readings of %d counters", count, len(keys))
	return report
}

func checkReading(report *Report, reading history.Call, writes []history.Call, seen highWater) {
	low, high := reading.Request.Delta, int64(0)
	for _, write := range writes {
		if done(write) && write.End < reading.Start {
			low += write.Request.Delta
		}
		if write.Start <= reading.End {
			high += write.Request.Delta
		}
	}
	value := readingOf(reading)
	earlier, ok := seen.before(reading.Start)
	switch keys := reading.Reply.Keys; {
	case len(keys) > 1 || len(keys) == 1 && keys[0] != reading.Request.Key:
		report.fail(fmt.Sprintf("a scan of one counter returned the keys %q", keys), reading)
	case value < low:
		report.fail(fmt.Sprintf("a counter lacks acknowledged writes: it must be at least %d", low), reading)
	case value > high:
		report.fail(fmt.Sprintf("a counter holds more than was added: it can be at most %d", high), reading)
	case ok && value < readingOf(earlier)+reading.Request.Delta:
		report.fail("a counter went back", earlier, reading)
	}
}

// readingOf returns -1, which no counter can hold, for a value that is no number.
func readingOf(call history.Call) int64 {
	if call.Request.Kind == history.Increment || !call.Reply.Found {
		return call.Reply.Number
	}
	number, err := strconv.ParseInt(call.Reply.Value, 10, 64)
	if err != nil {
		return -1
	}
	return number
}
