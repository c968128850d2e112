package partition

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// roster is the replicas at one moment. It is never changed in place.
type roster struct {
	byID    map[keyspace.PartitionID]*Replica
	byRange []rangedReplica // those with data, in order
}

type rangedReplica struct {
	keyspace.Range
	replica *Replica
}

func (h *Host) replicas() map[keyspace.PartitionID]*Replica { return h.roster.Load().byID }

// Find returns the local replica that holds a position, or nil.
func (h *Host) Find(p keyspace.Position) *Replica {
	if rest := h.roster.Load().from(p); len(rest) > 0 && rest[0].Holds(p) {
		return rest[0].replica
	}
	return nil
}

// from returns the replicas that hold a position or lie beyond it.
func (r *roster) from(p keyspace.Position) []rangedReplica {
	return r.byRange[sort.Search(len(r.byRange), func(i int) bool { return p.Precedes(r.byRange[i].End) }):]
}

// overlapping returns the replicas of other partitions that hold part of a range.
func (h *Host) overlapping(d keyspace.Descriptor) []*Replica {
	var found []*Replica
	for _, entry := range h.roster.Load().from(keyspace.Position{Address: d.Range.Start}) {
		if entry.Start >= d.Range.End {
			break
		}
		if entry.replica.id != d.ID {
			found = append(found, entry.replica)
		}
	}
	return found
}

// running returns a replica by both its ids, or nil.
func (h *Host) running(id keyspace.PartitionID, replica keyspace.ReplicaID) *Replica {
	if r := h.replicas()[id]; r != nil && r.self == replica {
		return r
	}
	return nil
}

// enrol puts a replica, if any, in the roster and takes others out. It also takes
// note of changed ranges. The caller holds topology.
func (h *Host) enrol(r *Replica, gone ...keyspace.PartitionID) {
	replicas := maps.Clone(h.replicas())
	for _, id := range gone {
		delete(replicas, id)
	}
	if r != nil {
		replicas[r.id] = r
	}
	h.publish(replicas)
	if r != nil {
		h.quarantine.admit(r)
	}
}

func (h *Host) publish(replicas map[keyspace.PartitionID]*Replica) {
	next := &roster{byID: replicas}
	for _, r := range replicas {
		if !r.empty() {
			next.byRange = append(next.byRange, rangedReplica{r.state.Load().Range, r})
		}
	}
	slices.SortFunc(next.byRange, func(a, b rangedReplica) int { return cmp.Compare(a.Start, b.Start) })
	h.roster.Store(next)
}
