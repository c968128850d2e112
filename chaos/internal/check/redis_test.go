package check

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

func overRESP(r request) request { r.RESP = true; return r }

func TestRedis(t *testing.T) {
	const noOrder = "no order"
	setIf := func(seen, value string, watched bool) request {
		return overRESP(txn(request{Kind: history.Check, Key: "x", IfValue: &seen, Watched: watched}, on("x", put(value))))
	}
	mset, mget := overRESP(txn(on("x", put("a")), on("y", put("b")))), overRESP(readBoth)
	both, applied := results(found("a", 0), found("b", 0)), results(ok, ok)
	written := at(0, 1, mset, applied)
	tell(t, history.Redis, "redis", []txnStory{
		{"both protocols see the same", "", calls{written, at(2, 3, on("x", get), found("a", 7)), at(4, 5, mget, both), at(6, 7, on("x", putIf("c", 7)), version(8))}},
		{"a lost connection leaves it open", "", calls{at(0, 1, mset, unknown), at(2, 3, mget, results(absent, absent)), at(4, 5, mget, both)}},
		{"one of two scripts wins", "", calls{written, at(2, 3, setIf("a", "c", false), applied), at(2, 3, setIf("a", "d", false), failed(0, history.ValueMismatch))}},
		{"WATCH misses a key that came and went", "", calls{at(0, 1, setIf("z", "c", true), applied)}},
		{"both scripts win", noOrder, calls{written, at(2, 3, setIf("a", "c", false), applied), at(2, 3, setIf("a", "d", false), applied)}},
		{"a script reads a stale value", noOrder, calls{written, at(2, 3, setIf("a", "c", false), failed(0, history.ValueMismatch))}},
		{"EXEC ignores a change", noOrder, calls{written, at(2, 3, on("x", put("c")), version(5)), at(4, 5, setIf("a", "d", true), applied)}},
		{"a discarded EXEC applies", noOrder, calls{written, at(2, 3, setIf("a", "c", true), refused(history.Conflict)), at(4, 5, overRESP(on("x", get)), found("c", 0))}},
		{"an error applies", noOrder, calls{at(0, 1, mset, refused(history.Unavailable)), at(2, 3, mget, both)}},
		{"a torn MGET", noOrder, calls{written, at(0, 1, mget, results(found("a", 0), absent))}},
		{"an INCR runs twice", noOrder, calls{written, at(2, 3, overRESP(increment("")), number(2))}},
	})
}

func TestRedisNeedsWritesOverItsProtocol(t *testing.T) {
	record := recordOf(history.Redis, calls{at(0, 1, put("a"), version(1))})
	record.Workloads = append(record.Workloads, history.Redis)
	wantFinding(t, All(record, time.Minute), Inconclusive, "0 writes were done over the Redis protocol")
}
