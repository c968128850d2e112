// Package consensus replicates one log for each partition. It is the only package that drives
// hashicorp/raft. A Group takes proposals, gives read indexes, changes its members, transfers its
// leadership, holds elections and reports its status.
//
// It promises that all replicas apply the same entries in the same order, that an acknowledged
// proposal is on the disks of a majority, and that a read index covers every proposal that was
// acknowledged before it was asked for. None of this relies on a clock, and messages may be lost,
// repeated or reordered.
//
// The library only orders and replicates entries. Heartbeats, the start of elections and the check
// before a read are done here, and quirks.go says why. The caller decides what entries mean, moves the
// data of snapshots, truncates the log, and hands each message to its group.
package consensus

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Network carries messages to other nodes, and knows which of them are alive. It is a part of
// *transport.Transport, which documents the methods.
type Network interface {
	Alive(keyspace.NodeID) bool
	LinkChangesSeen() uint64
	Latency(keyspace.NodeID) time.Duration
	Quarantine(keyspace.NodeID) transport.PeerQuarantine
	Send(keyspace.NodeID, *peerpb.Message)
	Ask(keyspace.NodeID, *peerpb.Message, func(*peerpb.Message))
	Call(context.Context, keyspace.NodeID, *peerpb.Message) (*peerpb.Message, error)
}

// Clock times elections and heartbeats. A node whose clock is not usable does not campaign.
type Clock interface {
	Uptime() time.Duration
	Usable() bool
}

// Node is what all groups of one node share. Every exported field must be set, unless it says otherwise.
type Node struct {
	ID      keyspace.NodeID
	Logs    *raftlog.Engine
	Network Network
	Clock   Clock
	// Stalled reports whether the disk has hung. A stalled node leads nothing.
	Stalled func() bool
	// Shortage, which may be nil, says whether the node is short of CPU.
	Shortage *syncx.Shortage
	// Spawn runs work on a goroutine that the node waits for, unless the node is closing.
	Spawn func(work func()) bool
	// SnapshotSlots bounds the snapshots that the node sends at once.
	SnapshotSlots *semaphore.Weighted
	// BeforeAppend and AfterAppend surround each write to a log, so that tests can crash there.
	BeforeAppend, AfterAppend func()

	termCheckers sync.Map // a *termChecker for each peer's NodeID
}
