package check

import (
	"fmt"
	"strconv"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkTransfers requires every reading of a bank, and every backup of it, to have the total 0. Each
// balance must also fit the transfers so far, since losing or doubling a whole one keeps the total.
func checkTransfers(calls []history.Call) Report {
	report, banks := Report{Name: "transfers"}, byGroup(calls)
	for _, calls := range banks {
		changes := changesOf(calls)
		for _, call := range calls {
			for _, part := range call.Parts() {
				checkCount(&report, call, part, changes[part.Request.Key])
			}
			if isReading(call) {
				checkTotal(&report, call)
			}
		}
	}
	report.Covered = fmt.Sprintf("%s of %d banks", describeReadings(calls), len(banks))
	return report
}

func checkTotal(report *Report, reading history.Call) {
	var total int64
	for _, account := range reading.Parts() {
		balance, _ := countOf(account) // checkCount reports what is no number
		total += balance
	}
	if total != 0 {
		report.fail(fmt.Sprintf("a bank's accounts add up to %d, not to 0", total), reading)
	}
}

func isReading(call history.Call) bool { return done(call) && !call.Request.IsWrite() }

func describeReadings(calls []history.Call) string {
	readings := filter(calls, isReading)
	return fmt.Sprintf("%d readings, %d of them in backups,", len(readings), len(filter(readings, func(c history.Call) bool { return c.Backup != 0 })))
}

// changesOf returns the writes of each key that transactions made, or may have made.
func changesOf(calls []history.Call) map[string][]history.Call {
	changes := map[string][]history.Call{}
	for _, call := range calls {
		for _, part := range call.Parts() {
			if part.Request.IsWrite() && part.Reply.Outcome != history.Refused {
				changes[part.Request.Key] = append(changes[part.Request.Key], part)
			}
		}
	}
	return changes
}

// countOf returns the number that a get found, or that an increment found before it applied.
func countOf(part history.Call) (count int64, ok bool) {
	if part.Request.Kind == history.Increment {
		return part.Reply.Number - part.Request.Delta, true
	}
	count, err := strconv.ParseInt(part.Reply.Value, 10, 64)
	return count, err == nil || !part.Reply.Found
}

// possible returns the least and the most that a call can have found a counter at.
func possible(during history.Call, changes []history.Call) (low, high int64) {
	for _, change := range changes {
		delta := change.Request.Delta
		if done(change) && change.End < during.Start {
			low, high = low+delta, high+delta
		} else if change.Start <= during.End {
			low, high = low+min(delta, 0), high+max(delta, 0)
		}
	}
	return low, high
}

// checkCount judges what one call of a transaction shows of a counter: its value, or that it is at its bound.
func checkCount(report *Report, txn, part history.Call, changes []history.Call) {
	r := part.Request
	low, high := possible(txn, changes)
	passes := func(from int64) bool {
		return r.Min != nil && from+r.Delta < *r.Min || r.Max != nil && from+r.Delta > *r.Max
	}
	switch count, ok := countOf(part); {
	case part.Reply.Reason == history.OutOfRange && (r.Min != nil || r.Max != nil) && !passes(low) && !passes(high):
		report.fail(fmt.Sprintf("a transaction was refused although %q was within %d to %d", r.Key, low, high), txn)
	case !done(part) || r.Kind == history.Add:
	case !ok || count < low || count > high:
		report.fail(fmt.Sprintf("a transaction was lost, doubled or applied although refused: %q must be within %d to %d", r.Key, low, high), txn)
	case passes(count):
		report.fail(fmt.Sprintf("a transaction took %q past its bound", r.Key), txn)
	}
}
