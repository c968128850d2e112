package partition

import (
	"cmp"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// registry finds a node's replicas without taking a lock. Only the topology changes it.
type registry struct{ current atomic.Pointer[replicaSet] }

// replicaSet is the replicas at one moment. It is never changed in place.
type replicaSet struct {
	byID    map[keyspace.PartitionID]*Replica
	byRange []rangedReplica // those with data, in order
	empty   []*Replica
}

type rangedReplica struct {
	keyspace.Range
	replica *Replica
}

// from returns the replicas that hold a position or lie beyond it.
func (s *replicaSet) from(p keyspace.Position) []rangedReplica {
	return s.byRange[sort.Search(len(s.byRange), func(i int) bool { return p.Precedes(s.byRange[i].End) }):]
}

func (g *registry) all() map[keyspace.PartitionID]*Replica { return g.current.Load().byID }

// find returns the local replica that holds a position, or nil.
func (g *registry) find(p keyspace.Position) *Replica {
	if rest := g.current.Load().from(p); len(rest) > 0 && rest[0].Holds(p) {
		return rest[0].replica
	}
	return nil
}

// overlapping returns the replicas of other partitions that hold part of a range.
func (g *registry) overlapping(d keyspace.Descriptor) []*Replica {
	var found []*Replica
	for _, entry := range g.current.Load().from(keyspace.Position{Address: d.Range.Start}) {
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
func (g *registry) running(id keyspace.PartitionID, replica keyspace.ReplicaID) *Replica {
	if r := g.all()[id]; r != nil && r.self == replica {
		return r
	}
	return nil
}

func (g *registry) publish(replicas map[keyspace.PartitionID]*Replica) {
	next := &replicaSet{byID: replicas}
	for _, r := range replicas {
		if r.empty() {
			next.empty = append(next.empty, r)
		} else {
			next.byRange = append(next.byRange, rangedReplica{r.state.Load().Range, r})
		}
	}
	slices.SortFunc(next.byRange, func(a, b rangedReplica) int { return cmp.Compare(a.Start, b.Start) })
	g.current.Store(next)
}
