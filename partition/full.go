package partition

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// A leader adds no data while any voter's disk is nearly full. Going on without that
// voter would leave it behind the very deletes that could make room, and in need of a
// snapshot that it has no room for. The refusal is the leader's alone: what is in the
// log is applied everywhere, full or not.

const (
	fullRetryAfter = 5 * time.Second
	// crampedPause follows a snapshot that did not fit, before another is tried.
	crampedPause = 10 * time.Second
)

var errNoRoom = errors.New("this node's disk has no room for a snapshot")

// fullVoter returns a node whose disk stops the partition from growing, or 0. One that
// is away, or already too far behind for the log, gains nothing from that.
func (r *Replica) fullVoter() keyspace.NodeID {
	if r.id == keyspace.SystemPartition { // it is small, and repairs depend on it
		return 0
	}
	if r.host.config.Store.Room() == storage.Full {
		return r.node()
	}
	for _, member := range r.state.Load().Replicas {
		if !member.Learner && r.host.config.Transport.DiskFull(member.Node) && !r.group.Followers.Progress(member).NeedsSnapshot {
			return member.Node
		}
	}
	return 0
}

// withoutGrowth refuses the writes for which a disk or their tenant's limit has no room, and
// returns the rest.
func (r *Replica) withoutGrowth(requests []request) []request {
	var diskFull *pb.Result
	if node := r.fullVoter(); node != 0 {
		diskFull = operation.Refusal(pb.Code_CODE_DISK_FULL, fmt.Sprintf("the disk of node %d is nearly full; give it more space, or delete keys that you no longer need", node))
		diskFull.RetryAfter = int64(fullRetryAfter)
	}
	return r.refuseUnlessRepeats(requests, func(q request) *pb.Result {
		if diskFull != nil && operation.AddsData(q.op) {
			return diskFull
		}
		return q.op.UnlessRepeat
	})
}

// refuseUnlessRepeats answers the writes that have a refusal, and returns the rest.
//
// A router knows of its own earlier attempts, and does not take the refusal for the
// write's outcome after one that is in doubt. Of a caller's request_id only the
// partition knows, so a repeat is let through to get its first result.
func (r *Replica) refuseUnlessRepeats(requests []request, refusalOf func(request) *pb.Result) []request {
	// The barrier settles all earlier entries, and shows that no other leader has any.
	if slices.ContainsFunc(requests, func(q request) bool { return q.op.RequestId != "" && refusalOf(q) != nil }) {
		if _, err := r.barrier(r.host.whileDiskWorks()); err != nil {
			answerAll(requests, misrouted)
			return nil
		}
	}
	return slices.DeleteFunc(requests, func(q request) bool {
		refusal := refusalOf(q)
		refused := refusal != nil && (q.op.RequestId == "" || !r.mayRepeat(q))
		if refused {
			q.done(refusal)
		}
		return refused
	})
}

// mayRepeat reports whether a named write is remembered here, or belongs elsewhere
// and may be remembered there. Applying it adds no data in either case.
func (r *Replica) mayRepeat(q request) bool {
	r.viewMu.RLock()
	defer r.viewMu.RUnlock()
	state := r.state.Load()
	if !state.Range.Holds(q.at) || state.Frozen != nil || state.Spans.Find(q.at) != nil {
		return true
	}
	first := r.host.config.Store.NewBatch().Remembered(storage.Request{Address: q.at.Address, ID: q.op.RequestId})
	return storage.Timestamp(first.GetExpireTime()) > state.Time
}

// roomForSnapshot is asked before a snapshot and throughout. It gives up well before
// the disk is full, so that copying never costs the node's partitions their writes.
func (h *Host) roomForSnapshot(id keyspace.PartitionID) error {
	now := h.config.Clock.Uptime()
	switch {
	case id == keyspace.SystemPartition:
		return nil
	case now < time.Duration(h.crampedUntil.Load()):
		return errNoRoom
	case h.config.Store.Room() != storage.Ample:
		h.crampedUntil.Store(int64(now + crampedPause))
		h.config.Logger.Warn("refused a snapshot for want of disk space", "partition", id)
		return errNoRoom
	}
	return nil
}
