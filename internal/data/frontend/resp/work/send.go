package work

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A job that has not begun after jobTime never will.
	jobTime = 20 * time.Second
	// A larger job runs where it arrived.
	maxSentBytes = 1 << 20
	// After a link has broken, its jobs are asked after for recallTime.
	recallTime     = 2 * time.Second
	recallInterval = 50 * time.Millisecond
	signalTimeout  = time.Second
)

var (
	noLink   = operation.Refusal(pb.Code_CODE_UNREACHABLE, "there is no link to the node")
	noAnswer = operation.Refusal(pb.Code_CODE_UNKNOWN, "the node that ran it did not answer")
)

// Run carries out some steps as one. The job says who asks, and what they have watched; Run fills in the
// rest. The outcome has replies, a refusal, or says that a watched key has changed.
func (r *Runner) Run(ctx context.Context, j *peerpb.Job, steps []Step) *peerpb.JobOutcome {
	j.Key, j.Deadline = FirstKey(steps), r.config.Gateway.Now().Add(jobTime).UnixNano()
	j.Commands = make([]*peerpb.JobCommand, len(steps))
	for i, step := range steps {
		j.Commands[i] = &peerpb.JobCommand{Args: step.Args}
	}
	for {
		outcome := r.runAtLeader(ctx, j, steps)
		if outcome == nil {
			outcome = r.runHere(ctx, &job{Job: j, steps: steps})
		}
		if len(outcome.ContendedKey) == 0 {
			return outcome
		}
		j = j.CloneVT()
		j.Key, j.Moves = outcome.ContendedKey, j.Moves+1
	}
}

// Try is Run for steps that have another way. It runs them once, on this node and in no line. If a key
// changes meanwhile, they are refused with CODE_VERSION_MISMATCH.
func (r *Runner) Try(ctx context.Context, j *peerpb.Job, steps []Step) *peerpb.JobOutcome {
	j.Deadline = r.config.Gateway.Now().Add(jobTime).UnixNano()
	return r.runHere(ctx, &job{Job: j, steps: steps, once: true})
}

func (r *Runner) runHere(ctx context.Context, j *job) *peerpb.JobOutcome {
	outcomes := make(chan *peerpb.JobOutcome, 1)
	j.done = func(outcome *peerpb.JobOutcome) { outcomes <- outcome }
	r.enqueue(j)
	select {
	case outcome := <-outcomes:
		return outcome
	case <-ctx.Done():
		return &peerpb.JobOutcome{Refusal: noAnswer}
	}
}

// FirstKey returns the key in whose line some steps wait, or nil.
func FirstKey(steps []Step) []byte {
	for _, step := range steps {
		if keys := step.Keys(); len(keys) > 0 && command.ValidKey(keys[0]) {
			return keys[0]
		}
	}
	return nil
}

// runAtLeader returns nil if the job is to run here, which is safe only if the leader has not applied it and never will.
func (r *Runner) runAtLeader(ctx context.Context, j *peerpb.Job, steps []Step) *peerpb.JobOutcome {
	if len(j.Key) == 0 {
		return nil
	}
	leader := r.config.Gateway.LeaderOf(j.Tenant, j.Key)
	if leader == 0 || leader == r.config.Node || j.SizeVT() > maxSentBytes {
		return nil
	}
	outcome := r.send(ctx, leader, j)
	if outcome.GetLacksScript() {
		if j = withSources(j, steps); j.SizeVT() > maxSentBytes {
			return nil
		}
		outcome = r.send(ctx, leader, j)
	}
	harmless := !j.MayWrite || !slices.ContainsFunc(steps, Step.MayWrite)
	if outcome.GetLacksScript() || harmless && outcome.GetRefusal().GetCode() == pb.Code_CODE_UNKNOWN {
		return nil
	}
	return outcome
}

func withSources(j *peerpb.Job, steps []Step) *peerpb.Job {
	j = j.CloneVT()
	added := map[script.SHA]bool{}
	for _, step := range steps {
		if s := step.Script; s != nil && !added[s.SHA] {
			added[s.SHA], j.Sources = true, append(j.Sources, s.Source)
		}
	}
	return j
}

// send sends a job once. If the link breaks, it asks for the outcome by the job's number, which never starts
// the job. It returns nil if the node has not taken the job.
func (r *Runner) send(ctx context.Context, to keyspace.NodeID, j *peerpb.Job) *peerpb.JobOutcome {
	ctx, cancel := context.WithTimeout(ctx, jobTime+commitTime+recallTime)
	defer cancel()
	number := r.lastNumber.Add(1)
	result := r.call(ctx, to, &peerpb.Op{Tenant: j.Tenant, Key: j.Key, Work: &peerpb.Work{Kind: peerpb.Work_KIND_RUN, Job: j, Sender: r.sender, Number: number}})
	if result.Code == pb.Code_CODE_UNREACHABLE || result.Code == pb.Code_CODE_BUSY {
		return nil
	}
	r.config.Counts.Forwarded.Add(1)
	for tries := 0; result.Code != pb.Code_CODE_OK && tries < int(recallTime/recallInterval) && syncx.Sleep(ctx, recallInterval); tries++ {
		result = r.call(ctx, to, &peerpb.Op{Work: &peerpb.Work{Kind: peerpb.Work_KIND_RECALL, Sender: r.sender, Number: number}})
	}
	outcome := new(peerpb.JobOutcome)
	if len(result.Results) != 1 || outcome.UnmarshalVTUnsafe(result.Results[0].Value) != nil {
		return &peerpb.JobOutcome{Refusal: noAnswer}
	}
	return outcome
}

func (r *Runner) call(ctx context.Context, to keyspace.NodeID, op *peerpb.Op) *pb.Result {
	results := make(chan *pb.Result, 1)
	if !r.config.Gateway.Send(to, op, func(result *pb.Result) { results <- result }) {
		return noLink
	}
	select {
	case result := <-results:
		return result
	case <-ctx.Done():
		return noAnswer
	}
}

// signal has a key's leader begin or end a hold. It does not wait, since whatever this node sends next arrives later.
func (r *Runner) signal(kind peerpb.Work_Kind, tenant string, key []byte) {
	op, ignore := &peerpb.Op{Tenant: tenant, Key: key, Work: &peerpb.Work{Kind: kind}}, func(*pb.Result) {}
	if leader := r.config.Gateway.LeaderOf(tenant, key); leader == r.config.Node {
		r.Receive(op, ignore)
	} else {
		r.config.Gateway.Send(leader, op, ignore)
	}
}

// FlushScripts removes a tenant's scripts. A node that cannot be reached goes on running those that it has in memory.
func (r *Runner) FlushScripts(ctx context.Context, tenant keyspace.Tenant) error {
	if err := r.Scripts.Delete(ctx, tenant); err != nil {
		return err
	}
	r.Scripts.Forget(tenant)
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for node := range r.config.Peers() {
		calls.Go(func() {
			r.call(ctx, node, &peerpb.Op{Tenant: string(tenant), Work: &peerpb.Work{Kind: peerpb.Work_KIND_FLUSH_SCRIPTS}})
		})
	}
	calls.Wait()
	return nil
}
