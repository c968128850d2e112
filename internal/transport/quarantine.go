package transport

import (
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Inspector sees every frame last on its way out, and first on its way in. Its methods must not block.
type Inspector interface {
	Stamp(to keyspace.NodeID, frame *peerpb.Frame)
	Inspect(from keyspace.NodeID, frame *peerpb.Frame)
}

// introductionTimeout is the longest that a node which has just started waits to hear from a peer.
const introductionTimeout = time.Second

// Introduced reports whether every peer that can be reached has exchanged pulses with this node
// since it started. Until then, one of them may yet prove that its disk was rolled back.
func (t *Transport) Introduced() bool {
	if t.introduced.Load() {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	waiting := t.listed == nil
	for _, p := range *t.peers.Load() {
		waiting = waiting || !p.alive() && p.conn.GetState() != connectivity.TransientFailure
	}
	if waiting && t.config.Clock.Uptime()-t.started < introductionTimeout {
		return false
	}
	t.introduced.Store(true)
	return true
}

// PeerQuarantine is what a peer's last pulse said of the replicas that it cannot trust.
type PeerQuarantine struct {
	// ForkedAt is set if this node has proved the peer rolled back: when the peer first ran on
	// the old copy, in Unix nanoseconds.
	ForkedAt int64
	// Leaving is set if the peer is about to give up its store.
	Leaving bool
	stopped []uint64
}

// Stopped reports whether the peer has stopped its replica of a partition.
func (q PeerQuarantine) Stopped(id keyspace.PartitionID) bool {
	_, found := slices.BinarySearch(q.stopped, uint64(id))
	return found
}

// Quarantine returns what a peer last said. It is the zero value for nearly all.
func (t *Transport) Quarantine(node keyspace.NodeID) PeerQuarantine {
	if p := t.peer(node); p != nil {
		if q := p.quarantine.Load(); q != nil {
			return *q
		}
	}
	return PeerQuarantine{}
}
