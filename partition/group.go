package partition

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Raft's own timers are a last resort, and so slow that an idle group seldom wakes. Its
// heartbeats never reach the network (see outbox). Elections begin, and leaders step down,
// by what the node knows of its peers (see elect.go).
const (
	raftTimeout = 30 * time.Second
	// How often an idle leader checks each follower's log.
	idleAppendInterval = 10 * time.Second
	maxAppendEntries   = 16
	never              = 100 * 365 * 24 * time.Hour
)

func (r *Replica) raftConfig() *raft.Config {
	return &raft.Config{
		ProtocolVersion:          raft.ProtocolVersionMax,
		LocalID:                  serverID(r.member()),
		HeartbeatTimeout:         raftTimeout,
		ElectionTimeout:          raftTimeout,
		LeaderLeaseTimeout:       raftTimeout,
		CommitTimeout:            idleAppendInterval,
		MaxAppendEntries:         maxAppendEntries,
		SnapshotInterval:         never,
		SnapshotThreshold:        math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
		Logger:                   hclog.NewNullLogger(),
	}
}

// deliver hands raft a request as if it had come from the network, and returns its
// response, or nil if the replica stopped.
func deliver[Response any](r *Replica, request raft.WithRPCHeader) *Response {
	responses := make(chan raft.RPCResponse, 1)
	select {
	case r.rpcs <- raft.RPC{Command: request, RespChan: responses}:
	case <-r.ctx.Done():
		return nil
	}
	select {
	case response := <-responses:
		typed, _ := response.Response.(*Response)
		return typed
	case <-r.ctx.Done():
		return nil
	}
}

func headerFrom(member keyspace.Replica) raft.RPCHeader {
	id := []byte(serverID(member))
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: id, Addr: id}
}

var anonymous = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

var errStopped = errors.New("the replica stopped")

// outcome waits for a future. The wait has a goroutine of its own, since raft may
// leave a future unanswered when it shuts down.
func (r *Replica) outcome(ctx context.Context, begin func() raft.Future) error {
	errs := make(chan error, 1)
	r.futures.Add(1)
	go func() {
		defer r.futures.Add(-1)
		errs <- begin().Error()
	}()
	select {
	case err := <-errs:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-r.ctx.Done():
		return errStopped
	}
}

// notProposed reports whether an error proves that nothing reached the log.
func notProposed(err error) bool {
	return errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress)
}
