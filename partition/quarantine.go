package partition

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage"
)

// Suspicion says why a node cannot trust some of its replicas. The zero value means that it trusts
// all.
type Suspicion struct {
	Cause string `json:"cause,omitempty"`
	// ForkedAt is set if the disk was rolled back. Replicas whose time is earlier are stopped. The
	// others keep running: they have followed a leader since the node first ran on the old copy, and
	// their partitions may have come to depend on them.
	ForkedAt storage.Timestamp `json:"forked_at,omitempty"`
	// Diverged lists the replicas that differ from their leaders. They may hold acknowledged
	// writes that no other replica has.
	Diverged []keyspace.PartitionID `json:"diverged,omitempty"`
}

// Quarantine stops the replicas that cannot be trusted. They neither vote, lead nor answer, and
// their data is left as it is until the node gives up its whole store. It is safe for concurrent use.
type Quarantine struct {
	*shared
	suspicion atomic.Pointer[Suspicion] // replaced under mu

	mu sync.Mutex
	// owed has each running replica's applied index as of the rollback's discovery.
	owed map[keyspace.PartitionID]keyspace.Index
}

// Quarantine returns the host's quarantine.
func (h *Host) Quarantine() *Quarantine { return h.quarantine }

// Suspicion returns what is known so far. The node stores it, and opens its next host with it.
func (q *Quarantine) Suspicion() Suspicion { return *q.suspicion.Load() }

func (q *Quarantine) inForce() bool { return q.suspicion.Load().Cause != "" }

// RolledBack reports that a peer has seen this node's disk hold more than it does now.
func (q *Quarantine) RolledBack(peer keyspace.NodeID, forkedAt storage.Timestamp) {
	q.raise(func(s *Suspicion) {
		s.Cause = cmp.Or(s.Cause, fmt.Sprintf("its data directory is an old copy, which lacks what node %d has seen it store", peer))
		s.ForkedAt = max(s.ForkedAt, forkedAt)
	})
	q.config.Logger.Error("the data directory was rolled back, so this node stops its replicas and will rejoin as a new node", "witness", peer)
}

func (q *Quarantine) diverged(r *Replica, how error) {
	if r.quarantined.Load() {
		return
	}
	q.raise(func(s *Suspicion) {
		if len(s.Diverged) == 0 {
			s.Cause = fmt.Sprintf("its replica of partition %d differs from the others: %v", r.id, how)
		}
		s.Diverged = append(slices.Clip(s.Diverged), r.id)
	})
	r.logger.Error("this replica differs from the others, so it stops; its data is kept, and this node will rejoin as a new node", "how", how)
}

// raise adds to the suspicion. Once it returns, the replicas under suspicion answer nothing.
func (q *Quarantine) raise(add func(*Suspicion)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.Suspicion()
	add(&s)
	q.suspicion.Store(&s)
	q.owed = map[keyspace.PartitionID]keyspace.Index{}
	for id, r := range q.registry.all() {
		if q.admit(r) && s.ForkedAt != 0 {
			q.owed[id] = r.state.Load().Applied
		}
	}
}

// admit stops a replica that is under suspicion, and reports whether it may run.
func (q *Quarantine) admit(r *Replica) bool {
	s := q.Suspicion()
	if r.state.Load().Time >= s.ForkedAt && !slices.Contains(s.Diverged, r.id) {
		return !r.quarantined.Load()
	}
	if !r.quarantined.Swap(true) {
		r.cancel()
		q.tasks.Spawn(r.stop)
	}
	return false
}

// Replicas lists the partitions whose replicas run and those whose replicas are stopped, in order.
func (q *Quarantine) Replicas() (running, stopped []keyspace.PartitionID) {
	replicas := q.registry.all()
	for _, id := range slices.Sorted(maps.Keys(replicas)) {
		if replicas[id].quarantined.Load() {
			stopped = append(stopped, id)
		} else if !replicas[id].empty() {
			running = append(running, id)
		}
	}
	return running, stopped
}

// Dispensable reports whether the partitions of all running replicas have a working majority without
// this node. After a rollback, their other replicas must also have been found to agree with the leader.
// Of the nodes that are about to leave, the one with the lowest id goes first.
func (q *Quarantine) Dispensable() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	config := q.config
	for id, r := range q.registry.all() {
		if r.quarantined.Load() || r.empty() {
			continue
		}
		state := r.state.Load()
		staying := slices.DeleteFunc(state.Voters(), func(node keyspace.NodeID) bool {
			peer := config.Transport.Quarantine(node)
			return node == config.Node || !config.Transport.Alive(node) || !peer.Runs(id) || peer.Leaving() && node < config.Node
		})
		if len(staying) < state.Quorum() || r.group.Heartbeats.SettledIndex() < q.owed[id] {
			return false
		}
	}
	return true
}
