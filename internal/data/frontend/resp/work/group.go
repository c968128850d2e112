package work

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A commit may take commitTime beyond its jobs' deadline, so that it is seldom left in doubt.
	commitTime = 10 * time.Second
	// A round takes no further job once its results have roundResultBytes. Each key that a job has used counts for touchBytes.
	roundResultBytes = 8 << 20
	touchBytes       = 40
	// After this many losses in a row, a group stops merely trying again.
	toleratedLosses = 2
	maxMoves        = 2
	maxBackoff      = 20 * time.Millisecond
)

// group is jobs of one line, on their way to being committed. It belongs to one goroutine.
type group struct {
	*Runner
	tenant keyspace.Tenant
	// jobs are those without an answer, of which a round takes at most size.
	jobs   []*job
	size   int
	losses int
	// held has the keys whose plain writes are held back.
	held [][]byte
	// latest is the line's key as the last commit left it, or nil. The next round assumes that instead of reading it.
	latest *view.Record
}

// ran is a job that has run against a view.
type ran struct {
	outcome *peerpb.JobOutcome
	touches []view.Touch
	// certain is set for a refusal that depends on no key.
	certain bool
}

var (
	outOfTime  = refused(pb.Code_CODE_BUSY, "the transaction or script could not be run in time")
	keptLosing = refused(pb.Code_CODE_BUSY, "the keys kept changing while the transaction or script ran")
	lostItsTry = refused(pb.Code_CODE_VERSION_MISMATCH, "a key changed while the commands ran")
)

// runAll answers some jobs of one line. It takes and returns the line's latest record.
func (r *Runner) runAll(jobs []*job, latest *view.Record) *view.Record {
	g := group{Runner: r, tenant: keyspace.Tenant(jobs[0].Tenant), jobs: jobs, size: len(jobs), latest: latest}
	defer g.release()
	g.answerIf(func(j *job) bool { return j.steps == nil && !r.prepare(j) }, &peerpb.JobOutcome{LacksScript: true})
	for {
		now, late := r.config.Gateway.Now().UnixNano(), outOfTime
		if g.losses > 0 {
			late = keptLosing
			g.answerIf(func(j *job) bool { return j.once }, lostItsTry)
		}
		if g.answerIf(func(j *job) bool { return now >= j.Deadline || r.ctx.Err() != nil }, late); len(g.jobs) == 0 {
			return g.latest
		}
		g.round(g.jobs[:min(g.size, len(g.jobs))])
	}
}

func (g *group) answerIf(matches func(*job) bool, outcome *peerpb.JobOutcome) {
	g.jobs = slices.DeleteFunc(g.jobs, func(j *job) bool {
		matched := matches(j)
		if matched {
			j.done(outcome)
		}
		return matched
	})
}

// round runs the first jobs against a new view, and tries to commit them. It has as long as the first has left.
func (g *group) round(jobs []*job) {
	deadline := g.deadlineOf(jobs[0])
	ctx, cancel := context.WithDeadline(g.ctx, deadline)
	defer cancel()
	source := &impatient{Store: g.storeFor(ctx, jobs[0]), line: jobs[0].Key}
	v := view.New(source, g.config.Gateway.Now)
	if g.latest != nil {
		v.Assume(jobs[0].Key, *g.latest)
		g.latest = nil
	}
	results := g.evaluate(source, v, jobs)
	stall, stalled := errors.AsType[*stallError](v.Err())
	switch last := len(results) - 1; {
	case stalled:
		g.setAside(stall)
	case last < 0 && ctx.Err() != nil: // only the first job is out of time
		g.failed(jobs[:1], lateRefusal(v.Err()))
	case last < 0:
		g.failed(jobs, refusalOf(v.Err()))
	case results[last].certain: // it is answered now, so that it does not run again if the others lose
		refusedJob := jobs[last]
		g.answerIf(func(j *job) bool { return j == refusedJob }, results[last].outcome)
		results = results[:last]
	}
	if len(results) > 0 {
		g.commit(v, jobs[:len(results)], results, deadline.Add(commitTime))
	}
}

func (r *Runner) deadlineOf(j *job) time.Time {
	return time.Now().Add(time.Unix(0, j.Deadline).Sub(r.config.Gateway.Now()))
}

func (r *Runner) storeFor(ctx context.Context, j *job) view.Store {
	return view.Store{Context: ctx, Cluster: uncounted{r.config.Router, j.Caller}, Tenant: keyspace.Tenant(j.Tenant)}
}

func (g *group) commit(v *view.View, jobs []*job, results []ran, deadline time.Time) {
	if calls := v.Calls(); len(calls) > 0 {
		ctx, cancel := context.WithDeadline(g.ctx, deadline)
		defer cancel()
		writes := slices.ContainsFunc(calls, operation.IsWrite)
		switch each, result := g.storeFor(ctx, jobs[0]).Do(calls); {
		case result.Code == pb.Code_CODE_VERSION_MISMATCH:
			g.lost(jobs, results, calls[result.GetIndex()].Key)
			return
		case result.Code == pb.Code_CODE_UNKNOWN && writes:
			g.answerIf(func(j *job) bool { return slices.Contains(jobs, j) }, &peerpb.JobOutcome{Refusal: result})
			return
		case result.Code != pb.Code_CODE_OK:
			g.failed(jobs, result)
			return
		case writes && g.losses == 0: // so the key is being written, and by nobody else
			g.latest = v.Committed(jobs[0].Key, calls, each)
		}
	}
	g.committed(jobs, results)
}

// evaluate runs jobs until one makes the view fail. It returns the results of those before it, and that
// job's refusal if the fault is its own.
func (g *group) evaluate(source *impatient, v *view.View, jobs []*job) (results []ran) {
	ctx := source.Context
	var reads [][]byte
	for _, j := range jobs {
		reads = j.appendReads(reads)
	}
	source.readers = jobs
	v.Fetch(reads...)
	_, database := g.tenant.Owner()
	env, resultBytes := command.Env{View: v, Database: database, Cursors: g.Cursors.Of(ctx, g.tenant)}, 0
	env.MayFlush = sync.OnceValue(func() error { return g.MayFlush(ctx, g.tenant) })
	for _, j := range jobs {
		if v.Err() != nil || resultBytes > roundResultBytes {
			break
		}
		source.running = j
		outcome, replyBytes := j.run(ctx, g.engine, env)
		if err := v.Err(); err != nil {
			if usedKeys := v.Undo(); !dependsOnOthers(err) && ctx.Err() == nil {
				results = append(results, ran{outcome: &peerpb.JobOutcome{Refusal: refusalOf(err)}, certain: !usedKeys})
			}
			break
		}
		touches := v.Keep()
		results, resultBytes = append(results, ran{outcome: outcome, touches: touches}), resultBytes+replyBytes+len(touches)*touchBytes
	}
	return results
}

// dependsOnOthers is true for a failure that a job might not have in a smaller group.
func dependsOnOthers(err error) bool {
	return errors.Is(err, view.ErrTooManyKeys) || errors.Is(err, view.ErrTooLarge) || errors.As(err, new(*route.Error)) || errors.As(err, new(*stallError))
}

func refusalOf(err error) *pb.Result {
	if refusal, ok := errors.AsType[*route.Error](err); ok {
		return refusal.Result
	}
	return operation.Refusal(pb.Code_CODE_INVALID, err.Error())
}

// lateRefusal is for a job whose time ran out. It is never final, since the job may do well another time.
func lateRefusal(err error) *pb.Result {
	if refusal, ok := errors.AsType[*route.Error](err); ok && refusal.Result.Code != pb.Code_CODE_UNKNOWN {
		return refusal.Result
	}
	return outOfTime.Refusal
}

// failed takes a refusal of jobs that were not applied. It may be due to any of them, so the group is halved
// until one is left.
func (g *group) failed(jobs []*job, refusal *pb.Result) {
	if len(jobs) > 1 {
		g.size = len(jobs) / 2
		return
	}
	if refusal.Code == pb.Code_CODE_UNKNOWN { // of a read
		refusal = operation.Refusal(pb.Code_CODE_UNREACHABLE, refusal.Message)
	}
	jobs[0].done(&peerpb.JobOutcome{Refusal: refusal})
	g.jobs = g.jobs[1:]
}

func (g *group) committed(jobs []*job, results []ran) {
	g.release()
	g.config.Counts.Groups.Add(1)
	g.config.Counts.Jobs.Add(uint64(len(jobs)))
	for i, j := range jobs {
		for _, touch := range results[i].touches {
			call := &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: j.Tenant, Key: touch.Key, Caller: j.Caller}
			if touch.Wrote {
				call.Kind = pb.Kind_KIND_PUT
			}
			g.config.Gateway.Count(call, touch.ValueBytes)
		}
		j.done(results[i].outcome)
	}
	g.jobs, g.losses, g.size = g.jobs[len(jobs):], 0, min(2*g.size, maxGroupJobs)
}

// lost is called when a key that the jobs read has changed. If that keeps happening to another key than the
// line's, the jobs that use it go to its line, where they stop competing with those of other lines. Otherwise
// the rivals are plain writes, which are held back.
func (g *group) lost(jobs []*job, results []ran, key []byte) {
	g.config.Counts.Conflicts.Add(1)
	if last := len(results) - 1; last > 0 && results[last].outcome.Refusal != nil {
		g.size = last // it may have run for seconds, and would make the others lose again
	}
	if g.losses++; g.losses < toleratedLosses {
		return
	}
	movers := map[*job]bool{}
	for i, j := range jobs {
		if j.Moves < maxMoves && !bytes.Equal(j.Key, key) && slices.ContainsFunc(results[i].touches, func(t view.Touch) bool { return bytes.Equal(t.Key, key) }) {
			movers[j] = true
		}
	}
	if len(movers) > 0 {
		g.answerIf(func(j *job) bool { return movers[j] }, &peerpb.JobOutcome{ContendedKey: key})
		return
	}
	g.config.Counts.Holds.Add(1)
	if g.signal(peerpb.Work_KIND_HOLD, string(g.tenant), key); !slices.ContainsFunc(g.held, func(held []byte) bool { return bytes.Equal(held, key) }) {
		g.held = append(g.held, key)
	} else if g.losses > 2*toleratedLosses { // the rival is another group
		syncx.Sleep(g.ctx, rand.N(min(time.Duration(g.losses)*time.Millisecond, maxBackoff)))
	}
}

func (g *group) release() {
	for _, key := range g.held {
		g.signal(peerpb.Work_KIND_RELEASE, string(g.tenant), key)
	}
	g.held = nil
}

// uncounted marks a group's own operations, since its jobs are counted one by one.
type uncounted struct {
	router view.Cluster
	caller string
}

func (u uncounted) Do(ctx context.Context, op *peerpb.Op) *pb.Result {
	op.Counted, op.Caller = true, u.caller
	return u.router.Do(ctx, op)
}

func (u uncounted) Scan(ctx context.Context, scan route.Scan) ([]*pb.Entry, *route.Scan, error) {
	scan.Caller = u.caller
	return u.router.Scan(ctx, scan)
}
