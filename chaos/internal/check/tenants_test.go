package check

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

func in(tenant string, r request) request {
	r.Tenant = tenant
	return r
}

func scanned(value string) reply { return reply{Keys: []string{"k"}, Values: []string{value}} }

func TestTenantsAndRefusedWrites(t *testing.T) {
	const crossed = `tenant "t" was shown what tenant "t2" wrote`
	mine, theirs, endless := at(0, 1, in("t", put("a")), version(1)), at(0, 1, in("t2", put("b")), version(1)), request{Kind: history.Scan, Key: "a"}
	throttled := at(0, 1, put("a"), refused(history.Throttled))
	repeated := request{Kind: history.Put, Value: "a", RequestID: "r"}
	for name, story := range map[string]struct {
		fails string
		calls calls
	}{
		"each sees its own":             {"", calls{mine, theirs, at(2, 3, in("t", get), found("a", 1)), at(2, 3, in("t2", endless), scanned("b")), at(2, 3, in("t3", get), absent)}},
		"a get crosses":                 {crossed, calls{mine, theirs, at(2, 3, in("t", get), found("b", 1))}},
		"a scanned value crosses":       {crossed, calls{mine, theirs, at(2, 3, in("t", endless), scanned("b"))}},
		"a scanned key crosses":         {crossed, calls{theirs, at(2, 3, in("t", endless), keys("k"))}},
		"a scanned value from nowhere":  {"nobody wrote there", calls{mine, at(2, 3, in("t", endless), scanned("c"))}},
		"an endless scan misses a key":  {"missed a key", calls{mine, at(2, 3, in("t", endless), keys())}},
		"a request id crosses":          {"already been replaced", calls{at(0, 1, in("t2", repeated), version(1)), at(2, 3, in("t", repeated), version(1)), at(4, 5, in("t", get), absent)}},
		"a throttled write is not seen": {"", calls{throttled, at(2, 3, get, absent), at(2, 3, endless, keys())}},
		"a throttled write is read":     {"refused as throttled was applied", calls{throttled, at(2, 3, get, found("a", 1))}},
		"a throttled write is scanned":  {"refused as throttled was applied", calls{throttled, at(2, 3, endless, scanned("a"))}},
		"only a repeat is throttled":    {"", calls{at(0, 1, repeated, unknown), at(2, 3, repeated, refused(history.Throttled)), at(4, 5, get, found("a", 1))}},
	} {
		t.Run(name, func(t *testing.T) {
			verdict := map[bool]Verdict{true: Pass, false: Fail}[story.fails == ""]
			wantFinding(t, All(recordOf(history.Twin, story.calls), time.Minute), verdict, story.fails)
		})
	}
}

func TestAThrottledChangeMustLeaveNoTrace(t *testing.T) {
	story := calls{at(0, 1, add(5), refused(history.Throttled)), at(2, 3, get, found("5", 1))}
	wantFinding(t, All(recordOf(history.Register, story), time.Minute), Fail, "no order")
	wantFinding(t, All(recordOf(history.Counter, story), time.Minute), Fail, "at most 0")
}

func TestARunWhoseLimitsRefusedNothingIsInconclusive(t *testing.T) {
	record := soundRecord()
	record.Limited = true
	wantFinding(t, All(record, time.Minute), Inconclusive, "no write was throttled")
}

func TestAnOperatorsPermitCoversOnlyUnsetReadsWhileItLasts(t *testing.T) {
	const unasked = "older than it allowed"
	for name, story := range map[string]struct {
		fails string
		read  history.Call
	}{
		"within it":      {"", at(1050, 1051, get, cached("a", 1, 100))},
		"too stale":      {"may lag by 100ms", at(1200, 1201, get, cached("a", 1, 100))},
		"a strict read":  {unasked, at(1050, 1051, request{Kind: history.Get, Strict: true}, cached("a", 1, 100))},
		"before it":      {unasked, at(10, 11, get, cached("a", 1, 5))},
		"after it":       {unasked, at(3100, 3101, get, cached("b", 2, 5))},
		"another tenant": {unasked, at(1050, 1051, in("t", get), reply{Age: time.Millisecond})},
	} {
		t.Run(name, func(t *testing.T) {
			record := recordOf(history.Hot, calls{at(0, 1, put("a"), version(1)), at(1000, 1001, put("b"), version(2)), story.read})
			record.Permits = []history.Permit{{Key: "k", Staleness: 100 * time.Millisecond, From: 500 * time.Millisecond, Until: 2 * time.Second}}
			wantFinding(t, All(record, time.Minute), map[bool]Verdict{true: Pass, false: Fail}[story.fails == ""], story.fails)
		})
	}
}
