package controller

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// constraints holds what operators have done to partitions, which the planner must leave alone: the
// boundaries that they made, and when they last moved a partition. Each is stored as a peerpb.Constraint.
type constraints struct {
	boundaries map[keyspace.Address]bool
	moved      map[keyspace.PartitionID]time.Time
}

func newConstraints(stored []*peerpb.Constraint) constraints {
	p := constraints{boundaries: map[keyspace.Address]bool{}, moved: map[keyspace.PartitionID]time.Time{}}
	for _, constraint := range stored {
		p.add(constraint)
	}
	return p
}

func (p constraints) add(constraint *peerpb.Constraint) {
	if boundary := constraint.GetBoundary(); len(boundary) > 0 {
		p.boundaries[keyspace.Address(boundary)] = true
	} else {
		p.moved[keyspace.PartitionID(constraint.GetPartition())] = time.Unix(0, constraint.GetTime())
	}
}

// constraintStore changes the constraints, first in the system partition and then in the view.
type constraintStore struct {
	term    *term
	records metastore.Records
	view    *view
}

func (s *constraintStore) add(constraint *peerpb.Constraint) error {
	if err := s.records.SetConstraint(s.term.ctx, constraint); err != nil {
		return unavailable(err)
	}
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	s.view.constraints.add(constraint)
	return nil
}

// keepPlacement keeps the planner from moving a partition's replicas or leader for one cool-down.
func (s *constraintStore) keepPlacement(id keyspace.PartitionID) error {
	return s.add(&peerpb.Constraint{Partition: uint64(id), Time: s.term.now().UnixNano()})
}

func (s *constraintStore) remove(constraint *peerpb.Constraint) error {
	if err := s.records.DeleteConstraint(s.term.ctx, constraint); err != nil {
		return unavailable(err)
	}
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	delete(s.view.constraints.boundaries, keyspace.Address(constraint.GetBoundary()))
	delete(s.view.constraints.moved, keyspace.PartitionID(constraint.GetPartition()))
	return nil
}

// expire removes one constraint on a placement whose cool-down is over, if there is any.
func (s *constraintStore) expire() error {
	var old *peerpb.Constraint
	s.view.mu.Lock()
	for id, at := range s.view.constraints.moved {
		if s.term.now().Sub(at).Abs() > s.view.settings.CoolDown { // the clock may have been set back
			old = &peerpb.Constraint{Partition: uint64(id)}
		}
	}
	s.view.mu.Unlock()
	if old == nil {
		return nil
	}
	return s.remove(old)
}
