package check

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// The hot-key checker is a short cut, so it must agree with the full search.
func TestHotCheckerAgreesWithPorcupine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var story calls
		writes := rapid.IntRange(1, 3).Draw(t, "writes")
		for i := range writes + rapid.IntRange(1, 4).Draw(t, "reads") {
			v := i + 1
			if i >= writes {
				v = rapid.IntRange(0, writes).Draw(t, "version")
			}
			// Times lean towards the order of the versions, so that both verdicts are common.
			start := 3*v + rapid.IntRange(0, 8).Draw(t, "start")
			call := at(start, start+rapid.IntRange(0, 4).Draw(t, "length"), get, found(fmt.Sprint(v), history.Version(v)))
			switch {
			case v == 0:
				call.Reply = reply{Outcome: history.Done}
			case i < writes && rapid.Bool().Draw(t, "unknown"):
				call.Request.Kind, call.Request.Value, call.Reply = history.Put, fmt.Sprint(v), unknown
			case i < writes:
				call.Request.Kind, call.Request.Value = history.Put, fmt.Sprint(v)
			}
			story = append(story, call)
		}
		quick, _ := checkHot(story)
		if full := checkRegisters(story, time.Minute); quick.Verdict() != full.Verdict() {
			t.Fatalf("the short cut says %s and the search says %s of %v", quick.Verdict(), full.Verdict(), story)
		}
	})
}
