package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

func (s *strike) killLeader(ctx context.Context) error     { return s.killOne(ctx, s.leader) }
func (s *strike) killFollower(ctx context.Context) error   { return s.killOne(ctx, s.follower) }
func (s *strike) killController(ctx context.Context) error { return s.killOne(ctx, s.controller) }

func (s *strike) killOne(ctx context.Context, find func() (victim, error)) error {
	v, err := find()
	if err == nil {
		s.kill(ctx, v.String(), v.machine)
	}
	return err
}

func (s *strike) kill(ctx context.Context, detail string, machines ...int) {
	defer s.fleet.kill(machines...)()
	s.fired("%s", detail)
	syncx.Sleep(ctx, s.For)
}

func (s *strike) killMajority(ctx context.Context) error {
	v := s.watcher.view()
	p := v.target(s.random)
	voters := p.GetReplicas()
	var machines []int
	var names []string
	for _, i := range s.random.Perm(len(voters))[:min(len(voters), len(voters)/2+1)] {
		voter, err := s.victim(v, keyspace.NodeID(voters[i]), "a voter")
		if err != nil {
			return err
		}
		machines, names = append(machines, voter.machine), append(names, Name(voter.machine))
	}
	if len(machines) == 0 {
		return errors.New("found no voters")
	}
	s.kill(ctx, fmt.Sprintf("%s, voters of partition %d", strings.Join(names, " and "), p.GetId()), machines...)
	return nil
}

func (s *strike) killAll(ctx context.Context) error {
	machines := s.fleet.inService()
	if !slices.ContainsFunc(machines, s.Machines.Running) {
		return errors.New("no node is running")
	}
	s.kill(ctx, fmt.Sprintf("%d nodes", len(machines)), machines...)
	return nil
}

func (s *strike) terminate(ctx context.Context) error {
	v, err := s.anyRole()
	if err != nil {
		return err
	}
	defer s.fleet.hold(v.machine)()
	if err := s.Machines.Terminate(v.machine); err != nil {
		return err
	}
	s.fleet.refuse(v.machine)
	s.fired("%s", v)
	syncx.Sleep(ctx, s.entry.Start+s.For-s.now())
	return nil
}

var errNoProcesses = errors.New("this fault needs real processes")

func (s *strike) pause(ctx context.Context) error {
	processes, ok := s.Machines.(Processes)
	if !ok {
		return errNoProcesses
	}
	v, err := pick(s.random, []func() (victim, error){s.leader, s.anyRole})()
	if err != nil {
		return err
	}
	resume, ok := processes.Pause(v.machine)
	if !ok {
		return errors.New("the node went down first")
	}
	defer resume()
	s.fired("%s", v)
	syncx.Sleep(ctx, s.For)
	return nil
}

// clockJumps are all far beyond what the check of expiry allows.
var clockJumps = []time.Duration{20 * time.Second, time.Hour, 1000 * time.Hour, 365 * 24 * time.Hour}

func (s *strike) jumpClock(ctx context.Context) error {
	processes, ok := s.Machines.(Processes)
	if !ok {
		return errNoProcesses
	}
	v, err := s.anyRole()
	if err != nil {
		return err
	}
	offset := pick(s.random, clockJumps)
	offset = pick(s.random, []time.Duration{offset, -offset})
	processes.SetClock(v.machine, offset)
	defer processes.SetClock(v.machine, 0)
	s.fired("%s, by %s", v, offset)
	syncx.Sleep(ctx, s.For)
	return nil
}

// jumpMostClocks moves a majority of the clocks, or all of them, forward together.
func (s *strike) jumpMostClocks(ctx context.Context) error {
	processes, ok := s.Machines.(Processes)
	if !ok {
		return errNoProcesses
	}
	machines := s.fleet.inService()
	s.random.Shuffle(len(machines), func(i, j int) { machines[i], machines[j] = machines[j], machines[i] })
	jumping := machines[:pick(s.random, []int{len(machines)/2 + 1, len(machines)})]
	if !slices.ContainsFunc(jumping, s.Machines.Running) {
		return errors.New("none of the nodes is running")
	}
	offset := pick(s.random, clockJumps)
	for _, machine := range jumping {
		processes.SetClock(machine, offset)
	}
	s.fired("%d of %d nodes, by %s", len(jumping), len(machines), offset)
	syncx.Sleep(ctx, s.For)
	for _, machine := range jumping {
		processes.SetClock(machine, 0)
	}
	return nil
}

func (s *strike) failDisk(ctx context.Context) error {
	disks, ok := s.Machines.(Disks)
	if !ok {
		return errors.New("this fault needs simulated disks")
	}
	v, err := s.anyRole()
	if err != nil {
		return err
	}
	defer s.fleet.hold(v.machine)()
	what, err := disks.FailDisk(ctx, v.machine, s.Seed)
	if err == nil {
		s.fired("%s, %s", v, what)
		syncx.Sleep(ctx, s.For)
	}
	return err
}
