package check

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

func txn(calls ...request) request         { return request{Kind: history.Txn, Calls: calls} }
func on(key string, r request) request     { r.Key = key; return r }
func withID(r request) request             { r.RequestID = "r"; return r }
func inBackup(c history.Call) history.Call { c.Backup = 1; return c }

func unchanged(key string, v history.Version) request {
	return request{Kind: history.Check, Key: key, IfVersion: &v}
}

func results(each ...reply) reply {
	for i := range each {
		each[i].Outcome = history.Done
	}
	return reply{Results: each}
}

func failed(index int, reason history.Reason) reply {
	return reply{Outcome: history.Refused, Reason: reason, Index: &index}
}

type txnStory struct {
	name  string
	fails string // empty if the history is right
	calls calls
}

// tell runs the stories, and requires each failure to come from the named check.
func tell(t *testing.T, workload history.Workload, check string, stories []txnStory) {
	for _, story := range stories {
		t.Run(story.name, func(t *testing.T) {
			reports := All(recordOf(workload, story.calls), time.Minute)
			if story.fails == "" {
				wantFinding(t, reports, Pass, "")
				return
			}
			for _, report := range reports {
				if report.Name == check {
					var picture bytes.Buffer
					if err := wantFinding(t, []Report{report}, Fail, story.fails).Draw(&picture, nil); err != nil || !strings.Contains(picture.String(), "txn [") {
						t.Errorf("the picture lacks the transactions: %v", err)
					}
					return
				}
			}
			t.Fatalf("there is no check %q", check)
		})
	}
}

var readBoth = txn(on("x", get), on("y", get))

func TestGroups(t *testing.T) {
	const noOrder = "no order"
	putBoth := txn(on("x", put("a")), on("y", put("b")))
	written, both := at(0, 1, putBoth, results(version(1), version(2))), results(found("a", 1), found("b", 2))
	xUnlessY, yUnlessX := txn(unchanged("y", 0), on("x", put("a"))), txn(unchanged("x", 0), on("y", put("b")))
	twoFailures := txn(on("x", put("c")), on("y", increment("")), unchanged("x", 1))
	tell(t, history.Group, "transactions", []txnStory{
		{"one of two rivals wins", "", calls{at(0, 5, xUnlessY, results(ok, version(1))), at(0, 5, yUnlessX, failed(0, history.VersionMismatch))}},
		{"an unknown one applies late", "", calls{at(0, 1, putBoth, unknown), at(2, 3, readBoth, results(absent, absent)), at(4, 5, readBoth, both)}},
		{"calls see earlier ones", "", calls{at(0, 1, txn(on("x", put("4")), on("x", increment("")), on("x", get)), results(version(1), number(5), found("5", 2)))}},
		{"the first failure is told", "", calls{written, at(2, 3, twoFailures, failed(1, history.NotANumber)), at(4, 5, readBoth, both)}},
		{"a backup has no versions", "", calls{written, inBackup(at(2, 3, readBoth, results(found("a", 0), found("b", 0))))}},
		{"write skew", noOrder, calls{at(0, 5, xUnlessY, results(ok, version(1))), at(0, 5, yUnlessX, results(ok, version(2)))}},
		{"partial commit", noOrder, calls{at(0, 1, putBoth, unknown), at(2, 3, on("x", get), found("a", 1)), at(4, 5, on("y", get), absent)}},
		{"torn reading", noOrder, calls{written, at(0, 1, readBoth, results(found("a", 1), absent))}},
		{"torn backup", noOrder, calls{written, inBackup(at(0, 1, readBoth, results(absent, found("b", 0))))}},
		{"stale reading", noOrder, calls{written, at(2, 3, readBoth, results(absent, absent))}},
		{"stale single read", noOrder, calls{written, at(2, 3, on("y", get), absent)}},
		{"a later failure is told", noOrder, calls{written, at(2, 3, twoFailures, failed(2, history.VersionMismatch))}},
		{"a failure has the wrong index", noOrder, calls{written, at(2, 3, twoFailures, failed(0, history.NotANumber))}},
		{"a true condition fails", noOrder, calls{at(0, 1, xUnlessY, failed(0, history.VersionMismatch))}},
		{"a failed one leaves a write", noOrder, calls{written, at(2, 3, twoFailures, failed(1, history.NotANumber)), at(4, 5, on("x", get), found("c", 3))}},
		{"a throttled one applies", noOrder, calls{at(0, 1, putBoth, refused(history.Throttled)), at(2, 3, readBoth, both)}},
	})
	tell(t, history.Group, "request ids", []txnStory{
		{"a repeat gets other results", "different result", calls{at(0, 1, withID(putBoth), written.Reply), at(2, 3, withID(putBoth), results(version(3), version(4)))}},
	})
}

func TestTransfers(t *testing.T) {
	pay := txn(request{Kind: history.Increment, Key: "x", Delta: -7, Min: new(int64(-10))}, on("y", add(7)))
	balances := func(x, y int) reply { return results(found(fmt.Sprint(x), 1), found(fmt.Sprint(y), 1)) }
	paid := at(0, 1, pay, results(number(-7), ok))
	tell(t, history.Transfer, "transfers", []txnStory{
		{"one in flight counts or not", "", calls{at(0, 1, pay, unknown), at(2, 3, readBoth, results(absent, absent)), at(4, 5, readBoth, balances(-7, 7))}},
		{"the bound holds", "", calls{paid, at(2, 3, pay, failed(0, history.OutOfRange)), at(4, 5, readBoth, balances(-7, 7))}},
		{"partial commit", "add up to -7", calls{at(0, 1, pay, unknown), at(2, 3, readBoth, balances(-7, 0))}},
		{"torn backup", "add up to 7", calls{paid, inBackup(at(0, 3, readBoth, balances(0, 7)))}},
		{"stale reading", "within -7 to -7", calls{paid, at(2, 3, readBoth, results(absent, absent))}},
		{"a repeat applies again", "within -7 to 0", calls{at(0, 1, withID(pay), unknown), at(2, 3, withID(pay), unknown), at(4, 5, readBoth, balances(-14, 14))}},
		{"a refused one applies", "within 0 to 0", calls{at(0, 1, pay, refused(history.Unavailable)), at(2, 3, readBoth, balances(-7, 7))}},
		{"the bound is passed", "past its bound", calls{paid, at(2, 3, pay, results(number(-14), ok))}},
		{"refused within the bound", "refused although", calls{at(0, 1, pay, failed(0, history.OutOfRange))}},
	})
	tell(t, history.Transfer, "replies", []txnStory{
		{"the wrong call fails", "could not fail", calls{paid, at(2, 3, pay, failed(1, history.OutOfRange))}},
	})
}

func TestCheckouts(t *testing.T) {
	buy := func(order string) request {
		return txn(request{Workload: history.Sequence, Kind: history.Put, Key: order}, request{Kind: history.Increment, Key: "x", Delta: 1, Max: new(int64(2))})
	}
	unit := func(n int64) reply { return results(version(1), number(n)) }
	tell(t, history.Checkout, "checkouts", []txnStory{
		{"sold out", "", calls{at(0, 1, buy("y"), unit(1)), at(0, 1, buy("z"), unknown), at(2, 3, buy("w"), failed(1, history.OutOfRange)), at(4, 5, readBoth, results(found("2", 2), found("", 1)))}},
		{"a unit without an order", "1 units are sold, but there are 0 to 0", calls{at(0, 1, buy("y"), unknown), at(2, 3, readBoth, results(found("1", 1), absent))}},
		{"an order without a unit", "0 units are sold, but there are 1 to 1", calls{at(0, 1, buy("y"), unknown), inBackup(at(2, 3, readBoth, results(absent, found("", 0))))}},
		{"a unit is sold twice", "same unit", calls{at(0, 1, buy("y"), unit(1)), at(0, 1, buy("z"), unit(1))}},
		{"oversold", "past its bound", calls{at(0, 1, buy("y"), unit(1)), at(0, 1, buy("z"), unit(2)), at(0, 1, buy("w"), unit(3))}},
		{"sold out too soon", "refused although", calls{at(0, 1, buy("y"), unit(1)), at(2, 3, buy("z"), failed(1, history.OutOfRange))}},
	})
}

func TestCallsInATransactionAreJudgedByTheirOwnWorkloads(t *testing.T) {
	rewrite := txn(request{Workload: history.Hot, Kind: history.Put, Key: "k", Value: "a"})
	record := recordOf(history.Hot, calls{at(2, 3, get, absent)})
	record.Calls = append(record.Calls, at(0, 1, rewrite, results(version(1))))
	wantFinding(t, All(record, time.Minute), Fail, "already been replaced")
}

func TestAMinuteNeedsCommitsAcrossPartitionsAndRecoveries(t *testing.T) {
	record := soundRecord()
	record.Duration, record.Workloads = time.Minute, []history.Workload{history.Transfer}
	for seen, missing := range map[string]string{history.TxnAcross: "was recovered", history.TxnRecovered: "across partitions"} {
		record.Actions = map[string]int{seen: 1}
		wantFinding(t, All(record, time.Minute), Inconclusive, missing)
	}
}
