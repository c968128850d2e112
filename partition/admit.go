package partition

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// A leader adds no data while any voter's disk is nearly full. Going on without that voter would leave
// it behind the very deletes that could make room, and in need of a snapshot that it has no room for.
// Only the leader refuses: what is in the log is applied everywhere, full or not.

const fullRetryAfter = 5 * time.Second

var notYetActive = operation.Refusal(pb.Code_CODE_BUSY, "the leader has not yet learnt that transactions are active")

// fullVoter returns a node whose disk stops the partition from growing, or 0. It passes over a voter
// that is away or already needs a snapshot, which would gain nothing from the stop.
func (w *writer) fullVoter() keyspace.NodeID {
	if w.id == keyspace.SystemPartition { // it is small, and repairs depend on it
		return 0
	}
	if w.config.Store.Space.Room() == storage.Full {
		return w.config.Node
	}
	for _, member := range w.state.Load().Replicas {
		if !member.Learner && w.config.Transport.DiskFull(member.Node) && !w.group.Followers.Progress(member).NeedsSnapshot {
			return member.Node
		}
	}
	return 0
}

// withoutGrowth refuses the writes that would add data while a voter's disk is full, and those that
// came already marked for refusal by their tenant's limit. It returns the rest.
func (w *writer) withoutGrowth(requests []request) []request {
	var diskFull *pb.Result
	if node := w.fullVoter(); node != 0 {
		diskFull = operation.Refusal(pb.Code_CODE_DISK_FULL, fmt.Sprintf("the disk of node %d is nearly full; give it more space, or delete keys that you no longer need", node))
		diskFull.RetryAfter = int64(fullRetryAfter)
	}
	return w.refuseUnlessRepeats(requests, func(q request) *pb.Result {
		if diskFull != nil && (operation.AddsData(q.op) || operation.KeepsValues(q.op)) {
			return diskFull
		}
		if q.op.Step != nil && w.config.Version.Protocol() < version.Transactions {
			return notYetActive
		}
		return q.op.UnlessRepeat
	})
}

// withinLimits returns the writes that their tenants' storage limits have room for. It refuses the
// others, or has them submitted again once the tenant's size is known.
func (w *writer) withinLimits(requests []request, growth *growthMeter) []request {
	if growth == nil {
		return requests
	}
	refusals := map[*peerpb.Op]*pb.Result{}
	requests = slices.DeleteFunc(requests, func(q request) bool {
		refusal, waits := growth.reserve(q)
		if refusal != nil {
			refusals[q.op] = refusal
		}
		return waits
	})
	return w.refuseUnlessRepeats(requests, func(q request) *pb.Result { return refusals[q.op] })
}

// refuseUnlessRepeats answers the writes that have a refusal, and returns the rest.
//
// A refusal must not hide that an earlier attempt was applied. A router knows of its own earlier
// attempts, and allows for them. Only the partition knows whether a caller has used a request_id
// before, so a repeat is let through to get its first result.
func (w *writer) refuseUnlessRepeats(requests []request, refusalOf func(request) *pb.Result) []request {
	// The barrier waits for all earlier entries, and shows that no other leader has committed any.
	if slices.ContainsFunc(requests, func(q request) bool { return q.op.RequestId != "" && refusalOf(q) != nil }) {
		w.overlapping.Wait() // raft may not have been given them yet
		if _, err := w.proposer.barrier(w.disk.whileWorking()); err != nil {
			answerAll(requests, misrouted)
			return nil
		}
	}
	return slices.DeleteFunc(requests, func(q request) bool {
		refusal := refusalOf(q)
		refused := refusal != nil && (q.op.RequestId == "" || !w.mayRepeat(q))
		if refused {
			q.done(refusal)
		}
		return refused
	})
}

// mayRepeat reports whether a write with a request id is remembered here or about to be, or belongs
// elsewhere and may be remembered there. Applying it adds no data in any of these cases.
func (w *writer) mayRepeat(q request) bool {
	w.viewMu.RLock()
	defer w.viewMu.RUnlock()
	state := w.state.Load()
	if !state.Range.Holds(q.at) || state.Frozen != nil || state.Spans.Find(q.at) != nil || w.txns.Intents.At(q.at.Address).GetRequest() != nil {
		return true
	}
	first := w.config.Store.NewBatch().Remembered(storage.Request{Address: q.at.Address, ID: q.op.RequestId})
	return storage.Timestamp(first.GetExpireTime()) > state.Time
}
