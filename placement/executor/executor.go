// Package executor runs the planner and carries out its steps, and those of an operator.
//
// A step that takes several changes is recorded before it starts, and each change names the
// epoch that it expects. So any later controller can finish the step, and a step that something else
// has overtaken is given up. The package decides nothing, and reaches the cluster only through the
// Cluster interface.
package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/planner"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// The planner runs when it is woken, and otherwise every planInterval. Once nothing has been hot,
	// running or new for calmTime, it runs every calmInterval.
	planInterval = 250 * time.Millisecond
	calmInterval = 750 * time.Millisecond
	calmTime     = 3 * time.Second
	// However often it is woken, the planner rests for planRest times as long as its last pass took,
	// within minPlanGap and planInterval.
	planRest   = 10
	minPlanGap = 20 * time.Millisecond
	// baseStepLimit, plus one for each node, bounds the steps in flight.
	baseStepLimit = 32
)

// Outcome says what became of a step.
type Outcome int

const (
	// Done steps were carried out.
	Done Outcome = iota
	// GivenUp steps could not be carried out. The planner removes any learner that they left.
	GivenUp
	// OnlyObserved steps were not carried out, because their remedy is in observe mode.
	OnlyObserved
	// Declined steps were not carried out, because a limit rules them out.
	Declined
	// Settled follows Done for a remedy, once its effect can be measured.
	Settled
)

// Cluster is what an Executor sees and acts on. It must be safe for concurrent use.
type Cluster interface {
	// Now returns the time by the clock that snapshots use.
	Now() time.Time
	// ActiveVersion returns the protocol that all members use.
	ActiveVersion() version.Protocol
	// Snapshot returns the cluster without its Running steps, which the executor fills in.
	Snapshot() (placement.Snapshot, placement.Policy)
	// Route returns the owner of an address, as of the latest report or Change.
	Route(keyspace.Address) (keyspace.Route, bool)
	// Change sends a request to the leader of the partition that owns an address.
	Change(context.Context, keyspace.Address, *peerpb.ChangeRequest) *peerpb.ChangeResponse
	NewPartitionID(context.Context) (keyspace.PartitionID, error)
	// Reroute carries out a step that changes where requests go, and no partition.
	Reroute(context.Context, placement.Step) error
	// Timeout returns how long a step may take.
	Timeout(placement.Step) time.Duration

	RecordStep(context.Context, placement.Step) error
	ForgetStep(context.Context, placement.Step) error
	// Report records an event. The detail says why a step was given up, or what load it left.
	Report(outcome Outcome, step placement.Step, detail reason.Reason)
}

// Executor runs the planner and carries out its steps, for one term of a controller. Two executors
// may overlap for a moment. That is safe because each change names an epoch, so at most one of two
// conflicting changes is made.
type Executor struct {
	ctx     context.Context
	cluster Cluster
	reached func(point string)
	wake    syncx.Signal
	workers sync.WaitGroup

	mu       sync.Mutex
	planner  *planner.Planner
	jobs     []*job
	reserved map[keyspace.PartitionID]bool
	settling []settling // oldest first
	stopped  bool
}

// job is a step in flight.
type job struct {
	step    placement.Step
	resumed bool // an earlier controller recorded it
	cancel  context.CancelCauseFunc
	done    chan struct{}
	err     error // set before done is closed
}

type settling struct {
	step placement.Step
	at   time.Time
}

// New returns an executor that works until ctx ends. Only fault tests pass a reached function,
// which is called at each crash point.
func New(ctx context.Context, cluster Cluster, reached func(point string)) *Executor {
	if reached == nil {
		reached = func(point string) {}
	}
	return &Executor{
		ctx: ctx, cluster: cluster, reached: reached, wake: syncx.NewSignal(),
		planner: planner.New(), reserved: map[keyspace.PartitionID]bool{},
	}
}

// Resume goes on with the steps that an earlier controller recorded.
func (e *Executor) Resume(steps []placement.Step) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, step := range steps {
		e.startJob(step, true, nil) // its record must be deleted, even if a new step like it would have none
	}
}

// Run plans until the executor's context ends, and then waits for the steps to stop. Their records
// stay, for the next controller.
func (e *Executor) Run() {
	// The events of a pass are written beside the next passes, which wait only if they have events too.
	var reporting errgroup.Group
	reporting.SetLimit(1)
	for busyAt := time.Now(); e.ctx.Err() == nil; {
		began, interval := time.Now(), planInterval
		if e.pass(&reporting) {
			busyAt = began
		} else if began.Sub(busyAt) > calmTime {
			interval = calmInterval
		}
		syncx.Sleep(e.ctx, min(max(planRest*time.Since(began), minPlanGap), planInterval-time.Since(began)))
		select {
		case <-time.After(interval - time.Since(began)):
		case <-e.wake:
			busyAt = time.Now()
		case <-e.ctx.Done():
		}
	}
	_ = reporting.Wait() // none returns an error
	e.mu.Lock()
	e.stopped = true
	e.mu.Unlock()
	e.workers.Wait()
}

// Wake has the planner run soon, because something has changed. It takes no lock.
func (e *Executor) Wake() { e.wake.Raise() }

// pass plans once and starts the steps, and reports whether anything is hot or running. It takes the snapshot under mu, because a step that ended
// between the snapshot and the listing of running steps would be in neither, and would be planned
// again.
func (e *Executor) pass(reporting *errgroup.Group) (busy bool) {
	e.mu.Lock()
	snapshot, policy := e.cluster.Snapshot()
	snapshot.Running = e.running()
	e.cancelStepsToDownNodes(snapshot.Nodes)
	policy.MaxSteps = baseStepLimit + len(snapshot.Nodes)
	plan := e.planner.Plan(snapshot, policy)
	for _, step := range plan.Steps {
		if !slices.ContainsFunc(step.Changes(), func(id keyspace.PartitionID) bool { return e.reserved[id] }) {
			e.start(step, nil)
		}
	}
	due := slicex.Count(e.settling, func(s settling) bool { return time.Since(s.at) >= placement.SettleTime })
	settled := e.settling[:due]
	e.settling = e.settling[due:]
	busy = len(e.jobs) > 0 || snapshot.Load.Diagnosed()
	e.mu.Unlock()

	if len(plan.Observed)+len(plan.Declined)+len(settled) > 0 {
		reporting.Go(func() error {
			e.report(plan, settled, snapshot)
			return nil
		})
	}
	return busy
}

// report records the events of a pass.
func (e *Executor) report(plan placement.Plan, settled []settling, snapshot placement.Snapshot) {
	for _, step := range plan.Observed {
		e.cluster.Report(OnlyObserved, step, nil)
	}
	for _, step := range plan.Declined {
		e.cluster.Report(Declined, step, nil)
	}
	for _, s := range settled {
		e.cluster.Report(Settled, s.step, effect(s.step, snapshot))
	}
}

// cancelStepsToDownNodes cancels the steps whose target is not live. The caller holds mu.
func (e *Executor) cancelStepsToDownNodes(nodes []placement.Node) {
	for _, j := range e.jobs {
		live := slices.ContainsFunc(nodes, func(n placement.Node) bool { return n.ID == j.step.To && n.Liveness == placement.Live })
		if j.step.To != 0 && !live {
			j.cancel(fmt.Errorf("node %d is down", j.step.To))
		}
	}
}

// start runs a step in the background. The caller holds mu.
func (e *Executor) start(step placement.Step, progress func(string)) *job {
	return e.startJob(step, false, progress)
}

func (e *Executor) startJob(step placement.Step, resumed bool, progress func(string)) *job {
	if progress == nil {
		progress = func(string) {}
	}
	ctx, cancel := context.WithCancelCause(e.ctx)
	j := &job{step: step, resumed: resumed, cancel: cancel, done: make(chan struct{})}
	e.jobs = append(e.jobs, j)
	e.workers.Go(func() {
		defer cancel(nil)
		defer close(j.done)
		e.carryOut(ctx, j, progress)
	})
	return j
}

// carryOut runs a step to its end. It reports the outcome before it deletes the step's record, so
// that a crash can repeat the event of a recorded step but not lose it.
func (e *Executor) carryOut(ctx context.Context, j *job, progress func(string)) {
	step := j.step
	ctx, cancel := context.WithTimeout(ctx, e.cluster.Timeout(step))
	defer cancel()
	recorded := j.resumed || e.needsRecord(step)
	switch {
	case step.Action == placement.Bucket:
		j.err = e.bucket(ctx, step)
	case len(step.Changes()) == 0:
		j.err = e.cluster.Reroute(ctx, step)
	case !recorded:
		j.err = e.makeChanges(ctx, step, progress)
	default:
		if j.err = e.cluster.RecordStep(e.ctx, step); j.err == nil {
			e.reached(afterRecord)
			j.err = e.makeChanges(ctx, step, progress)
		}
	}
	stopped := e.ctx.Err()
	j.err = cmp.Or(stopped, j.err)
	if recorded {
		defer e.end(j) // the partition's next step must not be recorded before this record is gone
	} else {
		e.end(j) // the planner need not wait for the event
	}
	switch {
	case stopped != nil:
		return
	case j.err != nil:
		e.cluster.Report(GivenUp, step, reason.Verbatim(j.err.Error()))
	default:
		e.cluster.Report(Done, step, nil)
	}
	if recorded {
		e.reached(afterEvent)
		// A record that cannot be deleted is harmless: either its epoch has passed, or the step
		// gets a second try.
		_ = e.cluster.ForgetStep(e.ctx, step)
	}
}

// needsRecord reports whether a step can be left half done. A step that is a single change cannot, so
// it does not wait for the system partition.
func (e *Executor) needsRecord(step placement.Step) bool {
	switch step.Action {
	case placement.Bucket, placement.MoveLeader:
		return false
	case placement.Split:
		return len(step.SplitAt) > piecesPerEntry(e.cluster.ActiveVersion())
	default:
		return len(step.Changes()) > 0
	}
}

// end takes a step off the list of those in flight, and has the planner look again.
func (e *Executor) end(j *job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.jobs = slices.DeleteFunc(e.jobs, func(other *job) bool { return other == j })
	if j.err != nil {
		e.planner.Failed(e.cluster.Now(), j.step)
	} else if j.step.Diagnosis != "" && j.step.Action != placement.Release && j.step.Action != placement.Unsalt && j.step.Action != placement.Rejoin {
		e.settling = append(e.settling, settling{j.step, time.Now()})
	}
	e.Wake()
}

func (e *Executor) running() []placement.Step {
	return slicex.Map(e.jobs, func(j *job) placement.Step { return j.step })
}

// Running returns the steps in flight, oldest first.
func (e *Executor) Running() []placement.Step {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.running()
}

// Remedies returns those that were in force at the planner's last pass.
func (e *Executor) Remedies() []placement.Remedy {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.planner.Remedies()
}

// Explain says what the planner is doing about an address, or why it does nothing.
func (e *Executor) Explain(address keyspace.Address) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.planner.Explain(address)
}
