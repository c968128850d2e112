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

func (in *injection) killOne(ctx context.Context, v victim) error {
	in.kill(ctx, v.String(), v.machine)
	return nil
}

func (in *injection) kill(ctx context.Context, detail string, machines ...int) {
	defer in.fleet.kill(machines...)()
	in.fired("%s", detail)
	syncx.Sleep(ctx, in.For)
}

func (in *injection) killMajority(ctx context.Context) error {
	v := in.watcher.view()
	p := v.target(in.random)
	voters := p.GetReplicas()
	var machines []int
	var names []string
	for _, i := range in.random.Perm(len(voters))[:min(len(voters), len(voters)/2+1)] {
		voter, err := in.victim(v, keyspace.NodeID(voters[i]), "a voter")
		if err != nil {
			return err
		}
		machines, names = append(machines, voter.machine), append(names, Name(voter.machine))
	}
	if len(machines) == 0 {
		return errors.New("found no voters")
	}
	in.kill(ctx, fmt.Sprintf("%s, voters of partition %d", strings.Join(names, " and "), p.GetId()), machines...)
	return nil
}

func (in *injection) killAll(ctx context.Context) error {
	machines := in.fleet.inService()
	if !slices.ContainsFunc(machines, in.Machines.Running) {
		return errors.New("no node is running")
	}
	in.kill(ctx, fmt.Sprintf("%d nodes", len(machines)), machines...)
	return nil
}

func (in *injection) terminate(ctx context.Context, v victim) error {
	defer in.fleet.hold(v.machine)()
	if err := in.Machines.Terminate(v.machine); err != nil {
		return err
	}
	in.fleet.refuse(v.machine)
	in.fired("%s", v)
	syncx.Sleep(ctx, in.entry.Start+in.For-in.now())
	return nil
}

func (in *injection) pause(ctx context.Context, v victim) error {
	resume, ok := in.processes().Pause(v.machine)
	if !ok {
		return errors.New("the node went down first")
	}
	defer resume()
	in.fired("%s", v)
	syncx.Sleep(ctx, in.For)
	return nil
}

// clockJumps are all much larger than the error that the check of expiry allows.
var clockJumps = []time.Duration{20 * time.Second, time.Hour, 1000 * time.Hour, 365 * 24 * time.Hour}

func (in *injection) jumpClock(ctx context.Context, v victim) error {
	offset := pick(in.random, clockJumps)
	offset = pick(in.random, []time.Duration{offset, -offset})
	in.processes().SetClock(v.machine, offset)
	defer in.processes().SetClock(v.machine, 0)
	in.fired("%s, by %s", v, offset)
	syncx.Sleep(ctx, in.For)
	return nil
}

// jumpMostClocks moves a majority of the clocks, or all of them, forward together.
func (in *injection) jumpMostClocks(ctx context.Context) error {
	machines := in.fleet.inService()
	in.random.Shuffle(len(machines), func(i, j int) { machines[i], machines[j] = machines[j], machines[i] })
	jumping := machines[:pick(in.random, []int{len(machines)/2 + 1, len(machines)})]
	if !slices.ContainsFunc(jumping, in.Machines.Running) {
		return errors.New("none of the nodes is running")
	}
	offset := pick(in.random, clockJumps)
	for _, machine := range jumping {
		in.processes().SetClock(machine, offset)
	}
	in.fired("%d of %d nodes, by %s", len(jumping), len(machines), offset)
	syncx.Sleep(ctx, in.For)
	for _, machine := range jumping {
		in.processes().SetClock(machine, 0)
	}
	return nil
}

func (in *injection) failDisk(ctx context.Context, v victim) error {
	defer in.fleet.hold(v.machine)()
	what, err := in.Machines.(Disks).FailDisk(ctx, v.machine, in.Seed)
	if err == nil {
		in.fired("%s, %s", v, what)
		syncx.Sleep(ctx, in.For)
	}
	return err
}
