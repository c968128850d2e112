package run

import (
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// victim is a running machine, with the role for which it was picked.
type victim struct {
	machine int
	role    string
}

func (v victim) String() string { return Name(v.machine) + ", " + v.role }

func (s *strike) victim(v view, node keyspace.NodeID, role string) (victim, error) {
	machine := v.machine(node)
	if machine < 0 || !s.Machines.Running(machine) {
		return victim{}, fmt.Errorf("found no running node that is %s", role)
	}
	return victim{machine, role}, nil
}

func (s *strike) leader() (victim, error) {
	v := s.watcher.view()
	p := v.target(s.random)
	return s.victim(v, keyspace.NodeID(p.GetLeader()), fmt.Sprintf("leader of partition %d", p.GetId()))
}

func (s *strike) follower() (victim, error) {
	v := s.watcher.view()
	p := v.target(s.random)
	node := pick(s.random, without(p.GetReplicas(), p.GetLeader()))
	return s.victim(v, keyspace.NodeID(node), fmt.Sprintf("follower of partition %d", p.GetId()))
}

func (s *strike) controller() (victim, error) {
	v := s.watcher.view()
	return s.victim(v, keyspace.NodeID(v.status.GetController()), "the controller")
}

// anyRole picks a leader half of the time.
func (s *strike) anyRole() (victim, error) {
	return pick(s.random, []func() (victim, error){s.leader, s.leader, s.follower, s.controller})()
}

// mostlyLeader picks a leader three times in four.
func (s *strike) mostlyLeader() (victim, error) {
	return pick(s.random, []func() (victim, error){s.leader, s.anyRole})()
}

// aimedAt makes a fault that first chooses its victim, and then hits it.
func aimedAt(choose func(*strike) (victim, error), hit func(*strike, context.Context, victim) error) func(*strike, context.Context) error {
	return func(s *strike, ctx context.Context) error { //nolint:revive // a method expression takes its receiver first
		v, err := choose(s)
		if err != nil {
			return err
		}
		return hit(s, ctx, v)
	}
}
