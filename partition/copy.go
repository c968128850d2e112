package partition

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/snapshot"
)

// A replica is often moved because its leader is overloaded, so the leader leaves the copying to a
// follower. A snapshot is committed state, whichever replica it comes from.

const (
	// The leader copies a partition below leastDelegatedBytes itself, since asking would cost it as much.
	leastDelegatedBytes = 1 << 20
	// copyLagTimeout is how long a follower or its leader may take to apply the index of a copy.
	copyLagTimeout = time.Second
	// Beyond Tuning.CopyGrace, a follower may take copySlack times as long as a copy takes at the permitted
	// rate. It shares that rate with its other snapshots, and may be busy.
	copySlack = 4 * snapshot.MaxAtOnce
)

// sendSnapshot makes one attempt to copy a partition that this node leads, and returns the index
// that the receiver then has. The leader sends the snapshot itself if no follower does.
func (h *Host) sendSnapshot(r *Replica, to keyspace.Replica) (keyspace.Index, error) {
	if source, sizeBytes := r.copySource(to); source != 0 {
		ctx, cancel := context.WithTimeout(r.ctx, copyTimeout(sizeBytes, h.tuning.Load()))
		defer cancel()
		index, err := h.askToCopy(ctx, r, source, to)
		if err == nil {
			return index, nil
		}
		r.logger.Debug("a follower did not send a snapshot", "from", source, "to", to.Node, "error", err)
	}
	return h.streams.Send(r.ctx, r.id, to)
}

// copyTimeout is how long a follower may take over a copy. One whose disk hangs stays alive, and would
// otherwise hold up the move, and the leader's log, for good.
func copyTimeout(sizeBytes int64, tuning *Tuning) time.Duration {
	return tuning.CopyGrace + time.Duration(copySlack*float64(sizeBytes)/float64(tuning.SnapshotBytesPerSecond)*float64(time.Second))
}

// copySource returns the follower with the most log and the size of the copy, or 0 if the leader should send it. Only
// a learner is sent a follower's snapshot, because raft counts a voter's towards its commit index.
func (r *Replica) copySource(to keyspace.Replica) (source keyspace.NodeID, sizeBytes int64) {
	state, count := r.state.Load(), r.sizes.Current()
	if member, _ := state.On(to.Node); !member.Learner || count == nil || r.sizes.Estimate(count) < leastDelegatedBytes || r.config.Version.Protocol() < version.CheapSteps {
		return 0, 0
	}
	var most keyspace.Index
	for _, member := range state.Replicas {
		if member.Learner || member.Node == r.config.Node || !r.group.Followers.KeepsUp(member) {
			continue
		}
		if match := r.group.Followers.Progress(member).Match; match > most {
			source, most = member.Node, match
		}
	}
	return source, r.sizes.Estimate(count)
}

func (h *Host) askToCopy(ctx context.Context, r *Replica, source keyspace.NodeID, to keyspace.Replica) (keyspace.Index, error) {
	conn, err := h.config.Transport.Conn(source)
	if err != nil {
		return 0, err
	}
	ctx, cancel := h.streams.WhileAlive(ctx, source)
	defer cancel()
	request := &peerpb.CopyRequest{Partition: uint64(r.id), ToNode: uint64(to.Node), ToReplica: uint64(to.ID), LeastIndex: uint64(r.state.Load().Applied)}
	r.group.Heartbeats.SendNow() // so that the follower applies that index
	response, err := peerpb.NewPartitionsClient(conn).Copy(ctx, request)
	// The follower may have applied a later leader's entries, in places where this log has others. The
	// snapshot is a copy of this log only as far as this replica has applied it.
	if err == nil && !r.group.AwaitFor(copyLagTimeout, func() bool { return r.state.Load().Applied >= keyspace.Index(response.Index) }) {
		err = errNotLeader
	}
	return keyspace.Index(response.GetIndex()), err
}

// copyForLeader sends a snapshot that the partition's leader has asked this node for.
func (h *Host) copyForLeader(ctx context.Context, request *peerpb.CopyRequest) (keyspace.Index, error) {
	r := h.registry.all()[keyspace.PartitionID(request.Partition)]
	if r == nil || !r.group.AwaitFor(copyLagTimeout, func() bool { return r.state.Load().Applied >= keyspace.Index(request.LeastIndex) }) || r.quarantined.Load() {
		return 0, errors.New("this node has no replica that is up to date")
	}
	if !h.consensus.SnapshotSlots.TryAcquire(1) {
		return 0, errors.New("this node is sending enough snapshots")
	}
	defer h.consensus.SnapshotSlots.Release(1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	return h.streams.Send(ctx, r.id, keyspace.Replica{Node: keyspace.NodeID(request.ToNode), ID: keyspace.ReplicaID(request.ToReplica)})
}
