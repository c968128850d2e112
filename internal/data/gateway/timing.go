package gateway

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/observe/slow"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// An attempt that turns out slow is answered with a Timing, which says where its time went. A node that
// forwarded it adds its own part, and the node that took the call from its client logs the whole. A fast
// attempt pays for one reading of the clock. The clock is otherwise read only where an attempt has had to wait.

// stopwatch times a delivery. Whoever holds the delivery owns it.
type stopwatch struct {
	// since is the uptime at which the present leg began. It is 0 for a delivery that is not timed.
	since time.Duration
	// batching came before that leg, and locks is a part of it.
	batching, locks time.Duration
	// to is where a forwarded delivery went, or 0 if that was left to the directory.
	to  keyspace.NodeID
	leg leg
}

// leg is what a delivery is waiting for.
type leg uint8

const (
	inBatch leg = iota
	atReplica
	atPeer
)

// lap begins a new leg, and returns how long the last one took.
func (s *stopwatch) lap(now time.Duration) (took time.Duration) {
	if s.since != 0 {
		took, s.since, s.locks = now-s.since, now, 0
	}
	return took
}

// answer ends a delivery.
func (d *delivery) answer(result *pb.Result) {
	if d.stopwatch.since != 0 {
		if now := d.gateway.config.Clock.Uptime(); now-d.origin.uptime >= slow.Threshold {
			timing := d.timing(now, result.Timing)
			result = withHint(result, result.Hint) // it may be shared
			result.Timing = timing
		}
	}
	d.done(result)
}

// timing takes what a peer has said of its own part, which is nothing if that was quick.
func (d *delivery) timing(now time.Duration, peers *pb.Timing) *pb.Timing {
	w := d.stopwatch
	t, last := &pb.Timing{Batching: int64(w.batching), Locks: int64(w.locks)}, int64(now-w.since-w.locks)
	switch {
	case w.leg == inBatch:
		t.Batching += last
	case w.leg == atPeer:
		t.Locks, t.Replication, t.ReadIndex = peers.GetLocks(), peers.GetReplication(), peers.GetReadIndex()
		t.Forwarding, t.ForwardedTo = max(0, last-t.Locks-t.Replication-t.ReadIndex), uint64(d.forwardedTo())
	case operation.IsWrite(d.op):
		t.Replication = last
	default:
		t.ReadIndex = last
	}
	return t
}

func (d *delivery) forwardedTo() keyspace.NodeID {
	if d.stopwatch.to != 0 {
		return d.stopwatch.to
	}
	if known := d.gateway.config.Router.Directory().Find(d.at); known != nil {
		return known.Leader
	}
	return 0
}

// logSlow describes a request that has just ended.
func (r request) logSlow(now time.Duration, result *pb.Result) {
	config, took, key, remainder := r.gateway.config, now-r.arrived, r.op.Key, slow.Retries
	if len(key) == 0 && len(r.op.Calls) > 0 {
		key = r.op.Calls[0].Key
	}
	switch {
	case r.isWork:
		remainder = slow.Script
	case operation.Compound.Of(r.kind):
		remainder = slow.Transaction
	case r.kind == pb.Kind_KIND_SCAN && result.Timing == nil:
		remainder = slow.Scan
	case r.streamed:
		remainder = slow.Other
	}
	r.gateway.slow.Add(now, &pb.SlowCall{
		Time: timestamppb.New(config.Clock.At(now)), Duration: durationpb.New(took), Node: uint64(config.Node), ForwardedTo: result.Timing.GetForwardedTo(),
		Kind: metrics.EnumLabel(r.kind.String()), Code: metrics.EnumLabel(result.Code.String()),
		Tenant: strings.Clone(r.op.Tenant), Key: key, Caller: strings.ToValidUTF8(r.client.Name, "\ufffd"),
		Stages: slow.Stages(took, r.queued, result.Timing, remainder),
	})
}

// SlowCalls returns up to limit of the slowest calls that clients have sent to this node within a window.
func (g *Gateway) SlowCalls(window time.Duration, limit int, redactKeys bool) []*pb.SlowCall {
	return g.slow.Slowest(g.config.Clock.Uptime(), window, limit, redactKeys)
}

// SlowLog returns the log that SlowCalls reads.
func (g *Gateway) SlowLog() *slow.Log { return &g.slow }
