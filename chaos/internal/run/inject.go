package run

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// injection is one planned fault being carried out.
type injection struct {
	*runner
	plan.Fault
	random *rand.Rand
	entry  history.Fault
}

// injectors has the function that carries out each kind of fault. It calls fired once the fault has
// hit something, and returns when the fault is over. If it fails before it has called fired, it is
// tried again.
var injectors = map[plan.Name]func(*injection, context.Context) error{
	plan.KillLeader:        aimedAt((*injection).leader, (*injection).killOne),
	plan.KillFollower:      aimedAt((*injection).follower, (*injection).killOne),
	plan.KillController:    aimedAt((*injection).controller, (*injection).killOne),
	plan.KillMajority:      (*injection).killMajority,
	plan.KillTwo:           (*injection).killTwo,
	plan.KillAll:           (*injection).killAll,
	plan.Terminate:         aimedAt((*injection).anyRole, (*injection).terminate),
	plan.Pause:             aimedAt((*injection).mostlyLeader, (*injection).pause),
	plan.ClockJump:         aimedAt((*injection).anyRole, (*injection).jumpClock),
	plan.ClockJumpMajority: (*injection).jumpMostClocks,
	plan.DiskError:         aimedAt((*injection).anyRole, (*injection).failDisk),
	plan.Partition:         aimedAt((*injection).anyRole, (*injection).partition),
	plan.PartitionOneWay:   aimedAt((*injection).anyRole, (*injection).partitionOneWay),
	plan.PartitionPartial:  aimedAt((*injection).anyRole, (*injection).partitionPartial),
	plan.Delay:             aimedAt((*injection).anyRole, (*injection).delay),
	plan.Reset:             (*injection).reset,
	plan.DropReplies:       (*injection).dropReplies,
	plan.CutClient:         (*injection).cutClient,
	plan.CrashPoint:        (*injection).crashAtPoint,
	plan.KillCoordinator:   (*injection).crashAtPoint,
	plan.KillMoveSource:    (*injection).killInMove,
	plan.KillMoveTarget:    (*injection).killInMove,
	plan.Join:              (*injection).join,
	plan.Drain:             aimedAt((*injection).anyRole, (*injection).drain),
	plan.Wipe:              aimedAtDisk((*injection).wipe),
	plan.WipeTwo:           (*injection).wipeTwo,
	plan.SetReplicas:       (*injection).setReplicas,
	plan.Rollback:          aimedAtDisk((*injection).rollBack),
}

func (r *runner) inject(ctx context.Context, fault plan.Fault) {
	in := &injection{runner: r, Fault: fault, random: rand.New(rand.NewPCG(fault.Seed, 0))}
	in.entry = history.Fault{Name: string(fault.Name), Planned: fault.At}
	err := retry(ctx, func() error {
		in.entry.Start = r.now()
		err := injectors[fault.Name](in, ctx)
		if err != nil && in.entry.Fired {
			in.entry.Detail += "; then: " + err.Error()
			return nil
		}
		return err
	})
	if err != nil {
		in.entry.Detail = err.Error()
	}
	in.entry.End = r.now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record.Faults = append(r.record.Faults, in.entry)
}

func (in *injection) fired(format string, args ...any) {
	in.entry.Fired, in.entry.Detail = true, fmt.Sprintf(format, args...)
	in.logf("%s: %s", in.Name, in.entry.Detail)
}

// processes is for the faults that need real processes. Only runs on those plan such faults.
func (in *injection) processes() Processes { return in.Machines.(Processes) }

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
