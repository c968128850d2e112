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

func (s *strike) killOne(ctx context.Context, v victim) error {
	s.kill(ctx, v.String(), v.machine)
	return nil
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

func (s *strike) terminate(ctx context.Context, v victim) error {
	defer s.fleet.hold(v.machine)()
	if err := s.Machines.Terminate(v.machine); err != nil {
		return err
	}
	s.fleet.refuse(v.machine)
	s.fired("%s", v)
	syncx.Sleep(ctx, s.entry.Start+s.For-s.now())
	return nil
}

func (s *strike) pause(ctx context.Context, v victim) error {
	resume, ok := s.processes().Pause(v.machine)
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

func (s *strike) jumpClock(ctx context.Context, v victim) error {
	offset := pick(s.random, clockJumps)
	offset = pick(s.random, []time.Duration{offset, -offset})
	s.processes().SetClock(v.machine, offset)
	defer s.processes().SetClock(v.machine, 0)
	s.fired("%s, by %s", v, offset)
	syncx.Sleep(ctx, s.For)
	return nil
}

// jumpMostClocks moves a majority of the clocks, or all of them, forward together.
func (s *strike) jumpMostClocks(ctx context.Context) error {
	machines := s.fleet.inService()
	s.random.Shuffle(len(machines), func(i, j int) { machines[i], machines[j] = machines[j], machines[i] })
	jumping := machines[:pick(s.random, []int{len(machines)/2 + 1, len(machines)})]
	if !slices.ContainsFunc(jumping, s.Machines.Running) {
		return errors.New("none of the nodes is running")
	}
	offset := pick(s.random, clockJumps)
	for _, machine := range jumping {
		s.processes().SetClock(machine, offset)
	}
	s.fired("%d of %d nodes, by %s", len(jumping), len(machines), offset)
	syncx.Sleep(ctx, s.For)
	for _, machine := range jumping {
		s.processes().SetClock(machine, 0)
	}
	return nil
}

func (s *strike) failDisk(ctx context.Context, v victim) error {
	defer s.fleet.hold(v.machine)()
	what, err := s.Machines.(Disks).FailDisk(ctx, v.machine, s.Seed)
	if err == nil {
		s.fired("%s, %s", v, what)
		syncx.Sleep(ctx, s.For)
	}
	return err
}
