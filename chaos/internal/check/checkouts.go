package check

import (
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkCheckouts requires one order for each unit sold, in every reading of a sale and every backup of
// it. No unit may be sold twice, and no buyer refused while there are units left.
func checkCheckouts(calls []history.Call) Report {
	report, sales := Report{Name: "checkouts"}, byGroup(calls)
	for _, calls := range sales {
		changes, buyers := changesOf(calls), map[int64]history.Call{}
		for _, call := range calls {
			parts := call.Parts()
			at := slices.IndexFunc(parts, func(part history.Call) bool { return part.Request.Workload == "" })
			if at < 0 {
				continue
			}
			sold := parts[at]
			checkCount(&report, call, sold, changes[sold.Request.Key])
			if isReading(call) {
				checkOrders(&report, call, sold, calls)
			} else if first, taken := buyers[sold.Reply.Number]; taken && done(call) {
				report.fail("two buyers got the same unit", first, call)
			} else if done(call) {
				buyers[sold.Reply.Number] = call
			}
		}
	}
	report.Covered = fmt.Sprintf("%s of %d sales", describeReadings(calls), len(sales))
	return report
}

// checkOrders compares the units that a reading shows as sold with the orders that it found. Each order
// that it did not ask for counts as far as its checkout's outcome is known.
func checkOrders(report *Report, reading, sold history.Call, sale []history.Call) {
	found := map[string]bool{}
	for _, get := range reading.Parts() {
		found[get.Request.Key] = get.Reply.Found
	}
	var orders int64
	var unasked []history.Call
	for _, checkout := range sale {
		for _, order := range checkout.Parts() {
			switch exists, asked := found[order.Request.Key]; {
			case order.Request.Workload != history.Sequence || !order.Request.IsWrite():
			case exists:
				orders++
			case !asked && order.Reply.Outcome != history.Refused:
				order.Request.Delta = 1
				unasked = append(unasked, order)
			}
		}
	}
	low, high := possible(reading, unasked)
	if units, _ := countOf(sold); units < orders+low || units > orders+high {
		report.fail(fmt.Sprintf("%d units are sold, but there are %d to %d orders", units, orders+low, orders+high), reading)
	}
}
