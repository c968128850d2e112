package metrics

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/observe/histogram"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// All cores share the histograms, so only one operation in this many goes into them.
	timedOneIn = 8
	// Kinds and codes are counted in arrays of these sizes. They leave room for new ones.
	kindSlots, codeSlots = 16, 64
)

var (
	requestsTotal  = describe("requests_total", "Operations from clients that this node has answered, each attempt apart.", "kind", "code")
	requestSeconds = describe("request_duration_seconds", "The time from when the node read an operation to its answer, for a random one in eight.", "kind")
)

// Requests counts the operations that clients send to a node. The zero value is ready. It
// is safe for concurrent use, and neither locks nor allocates.
type Requests struct {
	kinds [kindSlots]struct {
		codes   [codeSlots]atomic.Uint64
		latency histogram.Histogram
	}
}

// Count counts an operation that has been answered.
func (r *Requests) Count(kind pb.Kind, code pb.Code, took time.Duration) {
	if kind < 0 || kind >= kindSlots {
		kind = pb.Kind_KIND_UNSPECIFIED
	}
	counts := &r.kinds[kind]
	counts.codes[min(uint32(code), codeSlots-1)].Add(1)
	if rand.Uint32()%timedOneIn == 0 {
		counts.latency.Observe(took)
	}
}

// collect exports every series even while it is 0, since a rate would otherwise miss the first burst.
func (r *Requests) collect(out sink) {
	for number, name := range pb.Kind_name {
		if number != 0 && !operation.Public.Of(pb.Kind(number)) {
			continue
		}
		kind, label := &r.kinds[number], EnumLabel(name)
		for code, name := range pb.Code_name {
			if code := pb.Code(code); code != pb.Code_CODE_LOCKED && code != pb.Code_CODE_START_OVER { // no client gets those
				out.counter(requestsTotal, float64(kind.codes[code].Load()), label, EnumLabel(name))
			}
		}
		out.histogram(requestSeconds, kind.latency.Counts(), label)
	}
}

// EnumLabel turns CODE_DISK_FULL into disk_full.
func EnumLabel(name string) string {
	_, name, _ = strings.Cut(name, "_")
	return strings.ToLower(name)
}
