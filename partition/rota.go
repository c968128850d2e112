package partition

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// maxUnvisited is how long a loop leaves a replica alone at most.
const maxUnvisited = 10 * time.Second

// rota lets a loop skip the replicas that have nothing for it to do. After a visit, the loop says how
// long the replica may rest. A change in its group or its state ends the rest, and so does a change in
// anything that all replicas depend on. T is what the loop keeps of each replica between visits.
//
// One goroutine at a time uses a rota. The zero value is ready for use.
type rota[T any] struct {
	set           *replicaSet
	circumstances circumstances
	// places has the replicas with data in the order of their ranges, and then the empty ones.
	places []place[T]
	// spare is the memory of the last list, for the next one.
	spare []place[T]
}

// place is one replica in a rota. It points straight at what shows a change, so that a resting replica
// costs two reads of memory.
type place[T any] struct {
	replica *Replica
	changes *atomic.Uint64
	state   *atomic.Pointer[fsm.State]

	seenChanges uint64
	seenState   *fsm.State
	restUntil   time.Duration // an uptime
	kept        T
}

// circumstances is what all of a node's replicas depend on.
type circumstances struct {
	linkChanges uint64
	health      *diskHealth
	tuning      *Tuning
	clockEpoch  clock.Epoch
}

func (s *shared) circumstances() circumstances {
	return circumstances{s.config.Transport.LinkChanges(), s.disk.health.Load(), s.tuning.Load(), s.config.Clock.Read().Epoch}
}

// visit calls work for each replica that is not resting. It returns how long that replica may rest.
func (o *rota[T]) visit(s *shared, work func(r *Replica, kept *T) time.Duration) {
	set, around, now := s.registry.current.Load(), s.circumstances(), s.config.Clock.Uptime()
	if set != o.set {
		o.list(set)
	}
	upset := around != o.circumstances
	o.circumstances = around
	for i := range o.places {
		p := &o.places[i]
		changes, state := p.changes.Load(), p.state.Load()
		changed := upset || changes != p.seenChanges || state != p.seenState
		if !changed && now < p.restUntil {
			continue
		}
		rest := work(p.replica, &p.kept)
		if changed { // not all that follows from the change may have happened yet
			rest = 0
		}
		p.seenChanges, p.seenState, p.restUntil = changes, state, now+min(rest, maxUnvisited)
	}
}

// list takes up a new set of replicas. Those that were in the last one go on resting.
func (o *rota[T]) list(set *replicaSet) {
	old, was := o.places, make(map[*Replica]int, len(o.places))
	for i := range old {
		was[old[i].replica] = i
	}
	o.set, o.places = set, slices.Grow(o.spare, len(set.byID))
	add := func(r *Replica) {
		if i, ok := was[r]; ok {
			o.places = append(o.places, old[i])
		} else {
			o.places = append(o.places, place[T]{replica: r, changes: r.group.Changes(), state: &r.state})
		}
	}
	for _, entry := range set.byRange {
		add(entry.replica)
	}
	for _, r := range set.empty {
		add(r)
	}
	clear(old)
	o.spare = old[:0]
}

// restIf returns the longest rest if a replica has nothing to do, and otherwise none.
func restIf(idle bool) time.Duration {
	if idle {
		return maxUnvisited
	}
	return 0
}
