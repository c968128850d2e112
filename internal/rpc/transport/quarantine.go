package transport

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Inspector sees each outgoing frame just before it is sent, and each incoming one before anything else
// does. Its methods must not block.
type Inspector interface {
	Stamp(to keyspace.NodeID, frame *peerpb.Frame)
	Inspect(from keyspace.NodeID, frame *peerpb.Frame)
}

// introductionTimeout is the longest that a node which has just started waits to hear from a peer.
const introductionTimeout = time.Second

// Introduced reports whether every peer that can be reached has exchanged heartbeats with this node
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

// PeerQuarantine is what a peer's last heartbeat said of the replicas that it cannot trust.
type PeerQuarantine struct {
	// ProvedAt is the uptime at which the peer admitted that its disk has gone back behind what this
	// node remembers, or 0.
	ProvedAt time.Duration
	said     *peerpb.Quarantine
}

// Runs reports whether the peer takes part in a partition that it is a member of.
func (q PeerQuarantine) Runs(id keyspace.PartitionID) bool {
	_, found := slices.BinarySearch(q.said.GetRunning(), uint64(id))
	return q.said == nil || found
}

// Leaving reports whether the peer is about to give up its store.
func (q PeerQuarantine) Leaving() bool { return q.said.GetLeaving() }

func (p *peer) noteQuarantine(heartbeat *peerpb.Heartbeat) {
	q := PeerQuarantine{said: heartbeat.Quarantine}
	if heartbeat.RolledBack {
		q.ProvedAt = cmp.Or(p.transport.Quarantine(p.node).ProvedAt, p.uptime())
	}
	if old := p.quarantine.Swap(&q); old != nil && (old.ProvedAt != q.ProvedAt || (old.said == nil) != (q.said == nil)) {
		p.transport.linkChanges.Add(1)
	}
}

// Quarantine returns what a peer last said of its replicas. A healthy peer has the zero value.
func (t *Transport) Quarantine(node keyspace.NodeID) PeerQuarantine {
	if p := t.peer(node); p != nil {
		if q := p.quarantine.Load(); q != nil {
			return *q
		}
	}
	return PeerQuarantine{}
}
