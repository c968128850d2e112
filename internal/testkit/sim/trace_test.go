package sim

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/placement"
)

// Real traffic drifts over the key space within each lap of the trace.
func TestReplayOfARealTraceIsSharedOut(t *testing.T) {
	path := os.Getenv("HEATSINK_TRACE")
	if path == "" {
		t.Skip("set HEATSINK_TRACE to a file with one key a line")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	trace := strings.Fields(string(text))
	keys := slices.Compact(slices.Sorted(slices.Values(trace)))
	for _, rate := range []float64{10_000, 20_000, 60_000} {
		s, next := &story{Cluster: New(Config{Seed: *seed, Nodes: 3}), t: t}, 0
		s.Load = []Stream{{Rate: rate, Pick: func(*rand.Rand) Key {
			key, _ := slices.BinarySearch(keys, trace[next%len(trace)])
			next++
			return Key(key)
		}}}
		s.wantFirst(s.run("replay", 20*second), placement.Split, 5*second)
		s.run("the same", 10*second)
		s.wantEven(1.5) // no node answers half
		s.run("the same", 30*second)
		s.wantPartitions(3, 9)
		t.Logf("at %.0f a second:\n%s", rate, &s.text)
	}
}
