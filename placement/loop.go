package placement

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	planInterval = 250 * time.Millisecond
	// minPlanGap keeps a run of quick steps from making the loop spin.
	minPlanGap = 20 * time.Millisecond
	// baseStepLimit, plus one for each node, bounds the steps in flight.
	baseStepLimit = 32
)

// Outcome says what became of a step.
type Outcome int

const (
	// Done steps were carried out.
	Done Outcome = iota
	// GivenUp steps could not be. The planner removes any replica that they added.
	GivenUp
	// OnlyObserved steps would have been, had the policy allowed it.
	OnlyObserved
	// Declined steps would have been, but for a limit.
	Declined
	// Settled follows Done for a remedy, once its effect can be measured.
	Settled
)

// Cluster is what a Loop sees and acts on. It is safe for concurrent use.
type Cluster interface {
	// Now is the time that snapshots go by.
	Now() time.Time
	// Snapshot leaves Running to the loop.
	Snapshot() (Snapshot, Policy)
	// Route returns the owner of an address, as of the latest report or Change.
	Route(keyspace.Address) (keyspace.Route, bool)
	// Change goes to the leader of the owner of an address.
	Change(context.Context, keyspace.Address, *peerpb.ChangeRequest) *peerpb.ChangeResponse
	NewPartitionID(context.Context) (keyspace.PartitionID, error)
	// Reroute carries out a step that changes where requests go, and no partition.
	Reroute(context.Context, Step) error
	// Timeout returns how long a step may take.
	Timeout(Step) time.Duration

	RecordStep(context.Context, Step) error
	ForgetStep(context.Context, Step) error
	// Report makes an event. The detail is why a step was given up, or the load afterwards.
	Report(ctx context.Context, outcome Outcome, step Step, detail string)
}

// Loop runs the planner and carries out its steps, for one term of a controller.
// Two loops may overlap for a moment: each change names an epoch, so at most one
// of two conflicting ones is made.
type Loop struct {
	ctx     context.Context
	cluster Cluster
	reached func(CrashPoint)
	wake    chan struct{}
	workers sync.WaitGroup

	mu       sync.Mutex
	planner  *Planner
	jobs     []*job
	reserved map[keyspace.PartitionID]bool
	settling []settling // by time
	stopped  bool
}

// job is a step in flight.
type job struct {
	step   Step
	cancel context.CancelCauseFunc
	done   chan struct{}
	err    error // set before done is closed
}

type settling struct {
	step Step
	at   time.Time
}

// NewLoop returns a loop that works until ctx ends. Reached is nil but in fault tests.
func NewLoop(ctx context.Context, cluster Cluster, reached func(CrashPoint)) *Loop {
	if reached == nil {
		reached = func(CrashPoint) {}
	}
	return &Loop{
		ctx: ctx, cluster: cluster, reached: reached, wake: make(chan struct{}, 1),
		planner: NewPlanner(), reserved: map[keyspace.PartitionID]bool{},
	}
}

// Resume goes on with the steps that an earlier controller recorded.
func (l *Loop) Resume(steps []Step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, step := range steps {
		l.start(step, nil)
	}
}

// Run plans until the loop's context ends, and then waits for the steps to stop.
// Their records stay, for the next controller.
func (l *Loop) Run() {
	ticker := time.NewTicker(planInterval)
	defer ticker.Stop()
	for l.ctx.Err() == nil {
		l.pass()
		select {
		case <-ticker.C:
		case <-l.wake:
			syncx.Sleep(l.ctx, minPlanGap)
		case <-l.ctx.Done():
		}
	}
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.workers.Wait()
}

// pass takes the snapshot under mu. A step that ended between the snapshot and the
// list of those running would otherwise be in neither, and be planned again.
func (l *Loop) pass() {
	l.mu.Lock()
	snapshot, policy := l.cluster.Snapshot()
	snapshot.Running = l.running()
	l.abandonDoomed(snapshot.Nodes)
	policy.maxSteps = baseStepLimit + len(snapshot.Nodes)
	plan := l.planner.Plan(snapshot, policy)
	for _, step := range plan.Steps {
		if !slices.ContainsFunc(step.changes(), func(id keyspace.PartitionID) bool { return l.reserved[id] }) {
			l.start(step, nil)
		}
	}
	due := 0
	for due < len(l.settling) && time.Since(l.settling[due].at) >= settleTime {
		due++
	}
	settled := l.settling[:due]
	l.settling = l.settling[due:]
	l.mu.Unlock()

	for _, step := range plan.Observed {
		l.cluster.Report(l.ctx, OnlyObserved, step, "")
	}
	for _, step := range plan.Declined {
		l.cluster.Report(l.ctx, Declined, step, "")
	}
	for _, s := range settled {
		l.cluster.Report(l.ctx, Settled, s.step, afterwards(s.step, snapshot))
	}
}

// abandonDoomed cancels the steps whose target is gone. The caller holds mu.
func (l *Loop) abandonDoomed(nodes []Node) {
	for _, j := range l.jobs {
		live := slices.ContainsFunc(nodes, func(n Node) bool { return n.ID == j.step.To && n.Liveness == Live })
		if j.step.To != 0 && !live {
			j.cancel(fmt.Errorf("node %d is down", j.step.To))
		}
	}
}

// start runs a step in the background. The caller holds mu.
func (l *Loop) start(step Step, progress func(string)) *job {
	if progress == nil {
		progress = func(string) {}
	}
	ctx, cancel := context.WithCancelCause(l.ctx)
	j := &job{step: step, cancel: cancel, done: make(chan struct{})}
	l.jobs = append(l.jobs, j)
	l.workers.Go(func() {
		defer cancel(nil)
		j.err = l.carryOut(ctx, step, progress)
		l.end(j)
	})
	return j
}

// carryOut tells of a step before it forgets it, so that a crash can repeat an
// event but not lose one.
func (l *Loop) carryOut(ctx context.Context, step Step, progress func(string)) (err error) {
	ctx, cancel := context.WithTimeout(ctx, l.cluster.Timeout(step))
	defer cancel()
	recorded := len(step.changes()) > 0 && step.Action != Bucket
	if step.Action == Bucket {
		err = l.bucket(ctx, step)
	} else if !recorded {
		err = l.cluster.Reroute(ctx, step)
	} else if err = l.cluster.RecordStep(l.ctx, step); err == nil {
		l.reached(afterRecord)
		err = l.execute(ctx, step, progress)
	}
	if l.ctx.Err() != nil {
		return l.ctx.Err()
	}
	if err != nil {
		l.cluster.Report(l.ctx, GivenUp, step, err.Error())
	} else {
		l.cluster.Report(l.ctx, Done, step, "")
	}
	if recorded {
		l.reached(afterEvent)
		// A record that stays is harmless: its epoch has passed, or it gets a second try.
		_ = l.cluster.ForgetStep(l.ctx, step)
	}
	return err
}

func (l *Loop) end(j *job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.jobs = slices.DeleteFunc(l.jobs, func(other *job) bool { return other == j })
	if j.err != nil {
		l.planner.Failed(l.cluster.Now(), j.step)
	} else if j.step.Diagnosis != "" && j.step.Action != Release && j.step.Action != Unsalt && j.step.Action != Rejoin {
		l.settling = append(l.settling, settling{j.step, time.Now()})
	}
	close(j.done)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Loop) running() []Step {
	steps := make([]Step, len(l.jobs))
	for i, j := range l.jobs {
		steps[i] = j.step
	}
	return steps
}

// Running returns the steps in flight, oldest first.
func (l *Loop) Running() []Step {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.running()
}

// Explain says what the planner is doing about an address, or why it does nothing.
func (l *Loop) Explain(address keyspace.Address) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.planner.Explain(address)
}
