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

func (in *injection) victim(v view, node keyspace.NodeID, role string) (victim, error) {
	machine := v.machine(node)
	if machine < 0 || !in.Machines.Running(machine) {
		return victim{}, fmt.Errorf("found no running node that is %s", role)
	}
	return victim{machine, role}, nil
}

func (in *injection) leader() (victim, error) {
	v := in.watcher.view()
	p := v.target(in.random)
	return in.victim(v, keyspace.NodeID(p.GetLeader()), fmt.Sprintf("leader of partition %d", p.GetId()))
}

func (in *injection) follower() (victim, error) {
	v := in.watcher.view()
	p := v.target(in.random)
	node := pick(in.random, without(p.GetReplicas(), p.GetLeader()))
	return in.victim(v, keyspace.NodeID(node), fmt.Sprintf("follower of partition %d", p.GetId()))
}

func (in *injection) controller() (victim, error) {
	v := in.watcher.view()
	return in.victim(v, keyspace.NodeID(v.status.GetController()), "the controller")
}

// anyRole picks a leader half of the time.
func (in *injection) anyRole() (victim, error) {
	return pick(in.random, []func() (victim, error){in.leader, in.leader, in.follower, in.controller})()
}

// mostlyLeader picks a leader three times in four.
func (in *injection) mostlyLeader() (victim, error) {
	return pick(in.random, []func() (victim, error){in.leader, in.anyRole})()
}

// aimedAt makes a fault that first chooses its victim, and then hits it.
func aimedAt(choose func(*injection) (victim, error), hit func(*injection, context.Context, victim) error) func(*injection, context.Context) error {
	return func(in *injection, ctx context.Context) error {
		v, err := choose(in)
		if err != nil {
			return err
		}
		return hit(in, ctx, v)
	}
}
