package admission

import (
	"maps"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// A rate holds for the whole cluster because it has one token bucket, which lives on one node, its
// owner. Calls on other nodes never wait for the owner. While the bucket has tokens to spare, those
// nodes admit calls on credit and report their debt afterwards. Once it is empty, they get short
// leases of tokens, in the order in which they ask. Every token is charged sooner or later, so over
// any longer time the cluster admits the rate plus one burst, wherever the load falls.

const (
	// An empty bucket leases out as many tokens as it gains in leaseTime.
	leaseTime = 50 * time.Millisecond
	// A node counts as sharing a bucket for this long after its last draw.
	sharerLife = time.Second
)

// pace is a number of tokens a second, and the most tokens that can be saved up.
type pace struct{ rate, burst float64 }

func newPace(rate float64, saved time.Duration) pace {
	return pace{rate, max(1, rate*saved.Seconds())}
}

// bucket is the token bucket of one rate, on the node that owns it. The zero value is a full bucket.
type bucket struct {
	missing float64 // above the burst while the bucket is in debt
	at      time.Duration
	sharers map[keyspace.NodeID]time.Duration
}

func (b *bucket) draw(now time.Duration, p pace, by keyspace.NodeID, d *peerpb.Draw) *peerpb.Share {
	if b.sharers == nil {
		b.sharers = map[keyspace.NodeID]time.Duration{}
	}
	maps.DeleteFunc(b.sharers, func(_ keyspace.NodeID, last time.Duration) bool { return now-last > sharerLife })
	b.sharers[by] = now
	sharers := float64(len(b.sharers))

	b.missing, b.at = max(0, b.missing-p.rate*(now-b.at).Seconds())+d.Owed, now
	granted := min(d.Wanted, max((p.burst-b.missing)/sharers, p.rate*leaseTime.Seconds(), 1))
	b.missing += granted
	level := p.burst - b.missing
	spare := max(0, level/sharers, min(level, 1)) // part of a token would admit nothing
	return &peerpb.Share{Granted: granted, Wait: int64(timeFor(max(0, -level), p.rate)), Spare: spare, Sharers: uint32(sharers)}
}
