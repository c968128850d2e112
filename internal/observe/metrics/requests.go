package metrics

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// Reading the clock twice costs more than all the rest, so only one operation in this many is timed.
	timedOneIn = 8
	// Kinds and codes are counted in arrays of these sizes. They leave room for new ones.
	kindSlots, codeSlots = 16, 64
)

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

var (
	requestsTotal  = describe("requests_total", "Operations from clients that this node has answered, each attempt apart.", "kind", "code")
	requestSeconds = describe("request_duration_seconds", "The time from an operation's arrival to its answer, for a random one in eight.", "kind")

	epoch = time.Now()
)

// Requests counts the operations that clients send to a node. The zero value is ready. It
// is safe for concurrent use, and neither locks nor allocates.
type Requests struct {
	kinds [kindSlots]struct {
		codes   [codeSlots]atomic.Uint64
		buckets [len(latencyBounds) + 1]atomic.Uint64
		elapsed atomic.Int64
	}
}

// Request is an operation that has yet to be answered.
type Request struct {
	kind pb.Kind
	// began is 0 if the operation is not timed.
	began time.Duration
}

// Begin notes an operation's arrival.
func Begin(kind pb.Kind) Request {
	if kind < 0 || kind >= kindSlots {
		kind = pb.Kind_KIND_UNSPECIFIED
	}
	if rand.Uint32()%timedOneIn != 0 {
		return Request{kind: kind}
	}
	return Request{kind, time.Since(epoch)}
}

// End counts an operation's answer.
func (r *Requests) End(request Request, code pb.Code) {
	kind := &r.kinds[request.kind]
	kind.codes[min(uint32(code), codeSlots-1)].Add(1)
	if request.began != 0 {
		elapsed := time.Since(epoch) - request.began
		bucket, _ := slices.BinarySearch(latencyBounds[:], elapsed)
		kind.buckets[bucket].Add(1)
		kind.elapsed.Add(int64(elapsed))
	}
}

// collect exports every series even while it is 0, since a rate would otherwise miss the first burst.
func (r *Requests) collect(out sink) {
	for number, name := range pb.Kind_name {
		if number != 0 && !operation.Public.Of(pb.Kind(number)) {
			continue
		}
		kind, label := &r.kinds[number], enumLabel(name)
		for code, name := range pb.Code_name {
			if code := pb.Code(code); code != pb.Code_CODE_LOCKED && code != pb.Code_CODE_START_OVER { // no client gets those
				out.counter(requestsTotal, float64(kind.codes[code].Load()), label, enumLabel(name))
			}
		}
		var count uint64
		buckets := map[float64]uint64{}
		for i, bound := range latencyBounds {
			count += kind.buckets[i].Load()
			buckets[bound.Seconds()] = count
		}
		count += kind.buckets[len(latencyBounds)].Load()
		out.histograms <- prometheus.MustNewConstHistogram(requestSeconds.desc(), count, time.Duration(kind.elapsed.Load()).Seconds(), buckets, label)
	}
}

// enumLabel turns CODE_DISK_FULL into disk_full.
func enumLabel(name string) string {
	_, name, _ = strings.Cut(name, "_")
	return strings.ToLower(name)
}
