package check

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

type (
	request = history.Request
	reply   = history.Reply
	calls   = []history.Call
)

// at makes a call on the key "k" that lasts from one millisecond to another.
func at(start, end int, r request, answer reply) history.Call {
	if r.Key == "" {
		r.Key = "k"
	}
	if answer.Outcome == "" {
		answer.Outcome = history.Done
	}
	return history.Call{Start: time.Duration(start) * time.Millisecond, End: time.Duration(end) * time.Millisecond, Request: r, Reply: answer}
}

func by(client history.ClientID, call history.Call) history.Call {
	call.Client = client
	return call
}

func put(value string) request { return request{Kind: history.Put, Value: value} }
func putIf(value string, version history.Version) request {
	return request{Kind: history.Put, Value: value, IfVersion: &version}
}
func add(delta int64) request         { return request{Kind: history.Add, Delta: delta} }
func increment(id string) request     { return request{Kind: history.Increment, Delta: 1, RequestID: id} }
func insert(key string) request       { return request{Kind: history.Put, Key: key} }
func version(v history.Version) reply { return reply{Version: v} }
func found(value string, v history.Version) reply {
	return reply{Found: true, Value: value, Version: v}
}
func number(n int64) reply                { return reply{Number: n} }
func keys(keys ...string) reply           { return reply{Keys: keys} }
func refused(reason history.Reason) reply { return reply{Outcome: history.Refused, Reason: reason} }

func cached(value string, v history.Version, ageMillis int) reply {
	return reply{Found: true, Value: value, Version: v, Age: time.Duration(ageMillis) * time.Millisecond}
}

var (
	get      = request{Kind: history.Get}
	staleGet = request{Kind: history.Get, MaxStaleness: 100 * time.Millisecond}
	del      = request{Kind: history.Delete}
	scan     = request{Kind: history.Scan, Key: "a", EndKey: "x"}
	backward = request{Kind: history.Scan, Key: "a", EndKey: "x", Reverse: true}
	brief    = request{Kind: history.Put, TTL: 3 * time.Second}
	keeping  = request{Kind: history.Put, KeepTTL: true}
	ok       = reply{}
	absent   = reply{}
	unknown  = reply{Outcome: history.Unknown}
)

// soundRecord passes every check.
func soundRecord() *history.Record {
	record := &history.Record{
		Duration:  time.Second,
		Workloads: []history.Workload{history.Counter},
		Faults:    []history.Fault{{Name: "pause", Fired: true, End: time.Second, Detail: "kvd-2"}},
		Recovery: &history.Recovery{
			Healed:      time.Second,
			Serving:     history.Wait{Took: 9 * time.Second},
			Partitions:  []history.Partition{{ID: 2, Start: "(start)", End: "m"}, {ID: 3, Start: "m", End: "(end)"}},
			Comparisons: []history.Comparison{{Partition: 2, Complete: true}, {Partition: 3, Complete: true}},
		},
	}
	for i := range 10 {
		for _, call := range (calls{at(4*i, 4*i+1, add(1), ok), at(4*i+2, 4*i+3, get, found(fmt.Sprint(i+1), 1))}) {
			call.Request.Workload, call.Request.Key = history.Counter, "background"
			record.Calls = append(record.Calls, call)
		}
	}
	return record
}

func recordOf(workload history.Workload, story calls) *history.Record {
	record := soundRecord()
	for _, call := range story {
		call.Request.Workload = workload
		record.Calls = append(record.Calls, call)
	}
	return record
}

// wantFinding checks the verdict, and that a finding contains a text.
func wantFinding(t *testing.T, reports []Report, verdict Verdict, text string) Finding {
	t.Helper()
	var findings []Finding
	for _, report := range reports {
		findings = append(findings, report.Findings...)
	}
	i := slices.IndexFunc(findings, func(f Finding) bool { return strings.Contains(f.Message, text) })
	if got := Overall(reports); got != verdict || verdict != Pass && i < 0 {
		t.Fatalf("the verdict is %s with %v; want %s with %q", got, findings, verdict, text)
	}
	if i < 0 {
		return Finding{}
	}
	return findings[i]
}

func TestHistories(t *testing.T) {
	const noOrder = "no order"
	for workload, stories := range map[history.Workload][]struct {
		name  string
		fails string // empty if the history is right
		calls calls
	}{
		history.Register: {
			{"overlapping reads see either value", "", calls{at(0, 1, put("a"), version(1)), at(2, 9, put("b"), version(2)), at(3, 6, get, found("b", 2)), at(4, 5, get, found("a", 1))}},
			{"an unknown write applies late", "", calls{at(0, 1, put("a"), unknown), at(2, 3, get, absent), at(4, 5, get, found("a", 7)), at(6, 7, putIf("b", 7), version(8))}},
			{"an unknown write never applies", "", calls{at(0, 1, put("a"), unknown), at(2, 3, get, absent)}},
			{"a repeat gets the first result", "", calls{at(0, 1, increment("r"), number(1)), at(2, 3, increment(""), number(2)), at(4, 5, increment("r"), number(1))}},
			{"a repeat tells of a write seen before it", "", calls{at(0, 1, increment("r"), unknown), at(2, 3, get, found("1", 1)), at(4, 5, increment("r"), number(1))}},
			{"a refused repeat says nothing of the first attempt", "", calls{at(0, 1, increment("r"), unknown), at(2, 3, increment("r"), refused(history.Unavailable)), at(4, 5, get, found("1", 1))}},
			{"text is no counter", "", calls{at(0, 1, put("a"), version(1)), at(2, 3, increment(""), refused(history.NotANumber))}},
			{"stale read", noOrder, calls{at(0, 1, put("a"), version(1)), at(2, 3, put("b"), version(2)), at(4, 5, get, found("a", 1))}},
			{"lost write", noOrder, calls{at(0, 1, put("a"), version(1)), at(2, 3, get, absent)}},
			{"lost delete", noOrder, calls{at(0, 1, put("a"), version(1)), at(2, 3, del, reply{Found: true}), at(4, 5, get, found("a", 1))}},
			{"doubled increment", noOrder, calls{at(0, 1, increment(""), number(1)), at(2, 3, get, found("2", 2))}},
			{"doubled unknown increment", noOrder, calls{at(0, 1, increment(""), unknown), at(2, 3, get, found("2", 2))}},
			{"a repeat applies again", noOrder, calls{at(0, 1, increment("r"), unknown), at(2, 3, increment("r"), number(2))}},
			{"a repeat gets another result", "different result", calls{at(0, 1, increment("r"), number(1)), at(2, 3, increment("r"), number(2))}},
			{"a refused write appears", noOrder, calls{at(0, 1, put("a"), refused(history.Unavailable)), at(2, 3, get, found("a", 1))}},
			{"two writers win one condition", noOrder, calls{at(0, 5, putIf("a", 0), version(1)), at(0, 5, putIf("b", 0), version(2))}},
			{"a true condition fails", noOrder, calls{at(0, 1, put("a"), version(1)), at(2, 3, putIf("b", 1), refused(history.VersionMismatch))}},
			{"a version repeats after a delete", noOrder, calls{at(0, 1, put("a"), version(1)), at(2, 3, del, reply{Found: true}), at(4, 5, put("b"), version(1))}},
			{"a bound is passed", noOrder, calls{at(0, 1, request{Kind: history.Increment, Delta: 2, Max: new(int64(1))}, number(2))}},
			{"a ttl is lost", noOrder, calls{at(0, 1, brief, version(1)), at(2, 3, get, found("", 1))}},
			{"a ttl is kept", "", calls{at(0, 1, brief, version(1)), at(2, 3, keeping, version(2)), at(4, 5, get, reply{Found: true, Version: 2, Expires: true})}},
			{"a ttl is not kept", noOrder, calls{at(0, 1, brief, version(1)), at(2, 3, keeping, version(2)), at(4, 5, get, found("", 2))}},
			{"a ttl is kept that never was", noOrder, calls{at(2, 3, keeping, version(2)), at(4, 5, get, reply{Found: true, Version: 2, Expires: true})}},
			{"an expire time is lost", noOrder, calls{at(0, 1, request{Kind: history.Put, ExpireTime: time.Unix(1, 0)}, version(1)), at(2, 3, get, found("", 1))}},
			{"a valid call is invalid", "refused as invalid", calls{at(0, 1, put("a"), refused(history.Invalid))}},
		},
		history.Hot: {
			{"an unknown put overtakes a later one", "", calls{at(0, 1, put("a"), unknown), at(2, 3, put("b"), version(1)), at(4, 5, get, found("a", 2))}},
			{"a cache lags within its age", "", calls{at(0, 1, put("a"), version(1)), by(1, at(2, 3, put("b"), version(2))), by(2, at(50, 51, staleGet, cached("a", 1, 49)))}},
			{"stale read", "already been replaced", calls{at(0, 1, put("a"), version(1)), at(2, 3, put("b"), version(2)), at(4, 5, get, found("a", 1))}},
			{"stale absence", "already been replaced", calls{at(0, 1, put("a"), version(1)), at(2, 3, get, absent)}},
			{"reads go back during a put", "already been replaced", calls{at(0, 9, put("a"), version(1)), at(2, 3, get, found("a", 1)), at(4, 5, get, absent)}},
			{"versions fall", "not above", calls{at(0, 1, put("a"), version(2)), at(2, 3, put("b"), version(1))}},
			{"an unknown put goes before an earlier one", "not above", calls{at(0, 1, put("b"), version(2)), at(2, 3, put("a"), unknown), at(0, 5, get, found("a", 1))}},
			{"a value from nowhere", "nobody wrote", calls{at(0, 1, get, found("a", 1))}},
			{"a value from the future", "before it was written", calls{at(0, 1, get, found("a", 1)), at(2, 3, put("a"), version(1))}},
			{"a refused put appears", "refused write", calls{at(0, 1, put("a"), refused(history.Unavailable)), at(2, 3, get, found("a", 1))}},
			{"a put applies twice", "two versions", calls{at(0, 1, put("a"), version(1)), at(2, 3, get, found("a", 2))}},
			{"two leaders give one version", "same version", calls{at(0, 3, put("a"), version(1)), at(0, 3, put("b"), version(1))}},
			{"a cache lags past the bound", "may lag by 100ms", calls{at(0, 1, put("a"), version(1)), at(2, 3, put("b"), version(2)), at(200, 201, staleGet, cached("a", 1, 100))}},
			{"a cache understates its age", "may lag by 10ms", calls{at(0, 1, put("a"), version(1)), at(2, 3, put("b"), version(2)), at(50, 51, staleGet, cached("a", 1, 10))}},
			{"a cache hides a client's own write", "its own", calls{at(0, 1, put("a"), version(1)), by(1, at(2, 3, put("b"), version(2))), by(1, at(50, 51, staleGet, cached("a", 1, 49)))}},
			{"a cache answers unasked", "older than it allowed", calls{at(0, 1, put("a"), version(1)), at(2, 3, get, cached("a", 1, 1))}},
		},
		history.Counter: {
			{"adds in flight count or not", "", calls{at(0, 1, add(5), ok), at(2, 9, add(7), ok), at(2, 3, add(1), unknown), at(4, 5, get, found("6", 1)), at(10, 11, increment(""), number(14))}},
			{"lost add", "at least 5", calls{at(0, 1, add(5), ok), at(2, 3, get, absent)}},
			{"doubled add", "at most 5", calls{at(0, 1, add(5), unknown), at(2, 3, get, found("10", 1))}},
			{"an add from the future", "at most 0", calls{at(0, 1, get, found("5", 1)), at(2, 3, add(5), ok)}},
			{"a refused add counts", "at most 0", calls{at(0, 1, add(5), refused(history.Unavailable)), at(2, 3, get, found("5", 1))}},
			{"reads go back", "went back", calls{at(0, 9, add(5), ok), at(1, 2, get, found("5", 1)), at(3, 4, get, absent)}},
			{"an add fails a condition", "could not fail", calls{at(0, 1, add(5), refused(history.NotANumber))}},
		},
		history.Set: {
			{"keys in flux are in or out", "", calls{at(0, 1, insert("k"), ok), at(0, 1, insert("z"), ok), at(0, 1, insert("b"), unknown), at(0, 1, insert("c"), ok), at(3, 4, del, reply{Found: true}), at(2, 5, backward, keys("c", "b"))}},
			{"lost insert", "missed a key", calls{at(0, 1, insert("b"), ok), at(2, 3, scan, keys())}},
			{"out of order", `"b" after "c"`, calls{at(0, 1, insert("b"), ok), at(0, 1, insert("c"), ok), at(2, 3, scan, keys("c", "b"))}},
			{"out of order in reverse", `"c" after "b"`, calls{at(0, 1, insert("b"), ok), at(0, 1, insert("c"), ok), at(2, 3, backward, keys("b", "c"))}},
			{"twice", `"b" after "b"`, calls{at(0, 1, insert("b"), ok), at(2, 3, scan, keys("b", "b"))}},
			{"past the end", "outside its range", calls{at(0, 1, insert("x"), ok), at(2, 3, scan, keys("x"))}},
			{"another tenant's key", "nobody had written", calls{at(0, 1, request{Kind: history.Put, Tenant: "other", Key: "b"}, ok), at(2, 3, scan, keys("b"))}},
			{"a refused insert appears", "refused write", calls{at(0, 1, insert("b"), refused(history.Unavailable)), at(2, 3, scan, keys("b"))}},
			{"a deleted key returns", "had been deleted", calls{at(0, 1, insert("k"), ok), at(2, 3, del, reply{Found: true}), at(4, 5, scan, keys("k"))}},
			{"a delete applies twice", "did not find", calls{at(0, 1, insert("k"), ok), at(2, 3, del, absent)}},
		},
		history.Expiry: {
			{"the moment is loose", "", calls{at(0, 1, brief, ok), at(2900, 2901, get, absent), at(3100, 3101, get, found("", 1))}},
			{"too soon", "gone before", calls{at(0, 1, brief, ok), at(1000, 1001, get, absent)}},
			{"too late", "still there", calls{at(0, 1, brief, ok), at(5000, 5001, get, found("", 1))}},
		},
	} {
		for _, story := range stories {
			t.Run(fmt.Sprintf("%s/%s", workload, story.name), func(t *testing.T) {
				record := recordOf(workload, story.calls)
				reports := All(record, time.Minute)
				if story.fails == "" {
					wantFinding(t, reports, Pass, "")
					return
				}
				var picture bytes.Buffer
				if err := wantFinding(t, reports, Fail, story.fails).Draw(&picture, record.Faults); err != nil {
					t.Fatal(err)
				}
				if html := picture.String(); !strings.Contains(html, "kvd-2") || !strings.Contains(html, `-\u003e`) {
					t.Error("the picture lacks the calls or the fault")
				}
			})
		}
	}
}

func TestRecords(t *testing.T) {
	type record = history.Record
	for _, story := range []struct {
		verdict Verdict
		text    string
		spoil   func(*record)
	}{
		{Pass, "", func(*record) {}},
		{Fail, "partition 3: node 2 differs", func(r *record) {
			r.Recovery.Comparisons[1] = history.Comparison{Partition: 3, Differs: true, Detail: "node 2 differs"}
		}},
		{Fail, "starts at n, not at m", func(r *record) { r.Recovery.Partitions[1].Start = "n" }},
		{Fail, "starts at a, not at (start)", func(r *record) { r.Recovery.Partitions[0].Start = "a" }},
		{Fail, "what follows z", func(r *record) { r.Recovery.Partitions[1].End = "z" }},
		{Fail, "kvd-1 ended by itself", func(r *record) { r.Exits, r.Recovery = []history.Exit{{Node: "kvd-1"}}, nil }},
		{Fail, "took 11.0s", func(r *record) { r.Recovery.Serving.Took = 11 * time.Second }},
		{Fail, "did not serve: no leader", func(r *record) { r.Recovery.Serving.Obstacle = "no leader" }},
		{Fail, "had not settled: draining", func(r *record) { r.Recovery.Settled.Obstacle = "draining" }},
		{Fail, "were unfinished: node 2", func(r *record) { r.Recovery.Finished.Obstacle = "node 2" }},
		{Inconclusive, "partition 2: ", func(r *record) { r.Recovery.Comparisons[0].Complete = false }},
		{Inconclusive, "partition 3 were not compared", func(r *record) { r.Recovery.Comparisons = r.Recovery.Comparisons[:1] }},
		{Inconclusive, "not healed", func(r *record) { r.Recovery = nil }},
		{Inconclusive, "never fired", func(r *record) { r.Faults[0].Fired = false }},
		{Inconclusive, "too little traffic", func(r *record) { r.Calls = r.Calls[:19] }},
		{Inconclusive, "too little traffic", func(r *record) { r.Recovery.Healed = 0 }},
		{Inconclusive, "no workload", func(r *record) { r.Workloads = nil }},
		{Inconclusive, "last readings", func(r *record) { r.Recovery.Unread = 1 }},
		{Inconclusive, "interrupted", func(r *record) { r.Troubles = []string{"interrupted"} }},
	} {
		t.Run(story.text, func(t *testing.T) {
			r := soundRecord()
			story.spoil(r)
			wantFinding(t, All(r, time.Minute), story.verdict, story.text)
		})
	}
}

func TestSearchThatRunsOutOfTimeIsInconclusive(t *testing.T) {
	// Every subset of these writes must be tried before the read can be rejected.
	story := calls{at(100, 101, get, found("never written", 1))}
	for i := range 60 {
		story = append(story, at(i, i+1, put(fmt.Sprint(i)), unknown))
	}
	wantFinding(t, All(recordOf(history.Register, story), 100*time.Millisecond), Inconclusive, "ran out of time")
}
