package check

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

func TestFaultsOfSaltingAndBucketingAreCaught(t *testing.T) {
	byScan := request{Kind: history.Get, ByScan: true}
	scanned := func(value string, keys ...string) reply { return reply{Found: true, Value: value, Keys: keys} }
	added := func(reading history.Call) calls { return calls{at(0, 1, add(3), ok), at(2, 3, add(4), ok), reading} }
	inserted := func(reading history.Call) calls {
		return calls{at(0, 1, insert("b"), ok), at(2, 3, insert("c"), ok), at(4, 5, insert("d"), ok), reading}
	}
	for _, test := range []struct {
		name     string
		workload history.Workload
		story    calls
		finding  string
	}{
		{"stripes summed", history.Counter, added(at(4, 5, byScan, scanned("7", "k"))), ""},
		{"only the home read", history.Counter, added(at(4, 5, byScan, scanned("3", "k"))), "lacks acknowledged"},
		{"a stripe read after its fold", history.Counter, added(at(4, 5, get, found("11", 2))), "more than was added"},
		{"a stripe shown as a key", history.Counter, added(at(4, 5, byScan, scanned("7", "k", "k"))), "returned the keys"},
		{"lanes merged", history.Sequence, inserted(at(6, 7, backward, keys("d", "c", "b"))), ""},
		{"lanes one after another", history.Sequence, inserted(at(6, 7, scan, keys("b", "d", "c"))), "after"},
		{"a span overlooked", history.Sequence, inserted(at(6, 7, scan, keys("b"))), "missed a key"},
	} {
		t.Run(test.name, func(t *testing.T) {
			verdict := Fail
			if test.finding == "" {
				verdict = Pass
			}
			wantFinding(t, All(recordOf(test.workload, test.story), time.Minute), verdict, test.finding)
		})
	}
}
