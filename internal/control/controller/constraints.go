package controller

import (
	"maps"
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

func (c constraints) add(constraint *peerpb.Constraint) {
	if boundary := constraint.GetBoundary(); len(boundary) > 0 {
		c.boundaries[keyspace.Address(boundary)] = true
	} else {
		c.moved[keyspace.PartitionID(constraint.GetPartition())] = time.Unix(0, constraint.GetTime())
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
	s.view.mu.Lock()
	moved, coolDown := maps.Clone(s.view.constraints.moved), s.view.settings.CoolDown
	s.view.mu.Unlock()
	for id, at := range moved {
		if s.term.now().Sub(at).Abs() > coolDown { // the clock may have been set back
			return s.remove(&peerpb.Constraint{Partition: uint64(id)})
		}
	}
	return nil
}
