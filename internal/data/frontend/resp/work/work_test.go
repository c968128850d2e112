package work

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// pair is two nodes, of which the first leads every key.
type pair struct {
	resptest.Memory
	t                *testing.T
	leader, follower *Runner
	counts           metrics.RESP
	held             atomic.Bool
	counted          atomic.Int64
	latest           *view.Record
	// link, if it is set, may change what the leader answers.
	link func(*peerpb.Work, *pb.Result) *pb.Result
}

func newPair(t *testing.T) *pair {
	p := &pair{t: t}
	p.leader = New(Config{Node: 1, Gateway: p, Router: p, MemoryBytes: 1 << 30, Counts: &p.counts})
	p.follower = New(Config{Node: 2, Gateway: p, Router: p, MemoryBytes: 1 << 30, Counts: new(metrics.RESP)})
	t.Cleanup(p.leader.Close)
	t.Cleanup(p.follower.Close)
	return p
}

func (p *pair) Now() time.Time                          { return time.Now() }
func (p *pair) LeaderOf(string, []byte) keyspace.NodeID { return 1 }
func (p *pair) Count(*peerpb.Op, int)                   { p.counted.Add(1) }
func (p *pair) HoldWrites(string, []byte)               { p.held.Store(true) }
func (p *pair) ReleaseWrites(string, []byte)            { p.held.Store(false) }

// Do never gets an answer for the key "down", and gets one for "slow" after two seconds.
func (p *pair) Do(ctx context.Context, op *peerpb.Op) *pb.Result {
	for _, call := range append([]*peerpb.Op{op}, op.Calls...) {
		if wait := map[string]time.Duration{"down": time.Hour, "slow": 2 * time.Second}[string(call.Key)]; wait > 0 && !operation.IsWrite(op) {
			if !syncx.Sleep(ctx, wait) {
				return operation.Refusal(pb.Code_CODE_UNREACHABLE, "")
			}
			break
		}
	}
	return p.Memory.Do(ctx, op)
}

func (p *pair) Send(_ keyspace.NodeID, op *peerpb.Op, done func(*pb.Result)) bool {
	p.leader.Receive(op.CloneVT(), func(result *pb.Result) {
		if p.link != nil {
			result = p.link(op.Work, result)
		}
		done(result)
	})
	return true
}

// steps takes a command as it is typed, or "lua", a source and its keys.
func (p *pair) steps(line string) []Step {
	args, _ := wire.SplitInline([]byte(line))
	if string(args[0]) != "lua" {
		return []Step{{Command: command.Find(command.Table, args[0]), Args: args}}
	}
	compiled, err := script.Compile(args[1])
	if err != nil {
		p.t.Fatal(err)
	}
	args[1] = fmt.Append(nil, len(args)-2)
	return []Step{ScriptStep(compiled, false, args[1:])}
}

func (p *pair) job() *peerpb.Job {
	return &peerpb.Job{Tenant: "t", Key: []byte("k"), Protocol: 2, MayWrite: true, Deadline: p.Now().Add(time.Minute).UnixNano()}
}

func show(outcome *peerpb.JobOutcome) string {
	if outcome.Refusal != nil {
		return outcome.Refusal.Code.String()
	}
	return strings.Join(strings.Fields(string(slices.Concat(outcome.Replies...))), " ")
}

func (p *pair) want(r *Runner, line, want string) {
	p.t.Helper()
	if got := show(r.Run(p.t.Context(), p.job(), p.steps(line))); got != want {
		p.t.Errorf("%s gave %s; want %s", line, got, want)
	}
}

// wantGroup runs some jobs as if they had waited together.
func (p *pair) wantGroup(want string, lines ...string) {
	p.t.Helper()
	jobs, got := make([]*job, len(lines)), make([]string, len(lines))
	for i, line := range lines {
		jobs[i] = &job{Job: p.job(), steps: p.steps(line), done: func(outcome *peerpb.JobOutcome) { got[i] += show(outcome) }}
	}
	if p.latest = p.leader.runAll(jobs, p.latest); strings.Join(got, ", ") != want {
		p.t.Errorf("the group gave %s; want %s", strings.Join(got, ", "), want)
	}
}

func (p *pair) increment(key string) {
	p.Apply(&peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Tenant: "t", Key: []byte(key), Delta: 1})
}

func TestAGroupReadsOnceAndCommitsOnce(t *testing.T) {
	p, ops := newPair(t), 0
	p.Before = func(*peerpb.Op) *pb.Result { ops++; return nil }
	p.wantGroup(":1, :2, $2 21, :22", "INCR k", `lua "return redis.call('incr', KEYS[1])" k`, `lua "redis.call('append', 'k', 1) return redis.call('get', 'k')"`, "INCR k")
	if ops != 2 || p.counted.Load() != 4 {
		t.Errorf("it made %d operations, and counted %d", ops, p.counted.Load())
	}
}

func TestABusyLineDoesNotReadWhatItHasJustWritten(t *testing.T) {
	p, ops := newPair(t), 0
	p.wantGroup(":1", "INCR k")
	p.Before = func(*peerpb.Op) *pb.Result { ops++; return nil }
	p.wantGroup(":2, :1", "INCR k", "EXPIRE k 100")
	p.wantGroup(":1", "EXPIRE k 200")
	p.wantGroup("$1 2", "GETDEL k")
	if p.wantGroup(":1", "INCR k"); ops != 4 {
		t.Errorf("four groups made %d operations", ops)
	}
	p.increment("k")
	p.wantGroup("$1 2", "GET k")
}

func TestAJobThatFailsSparesItsGroup(t *testing.T) {
	p := newPair(t)
	p.wantGroup(":1, CODE_INVALID, :2", "INCR k", `lua "redis.call('incr', 'k') return ('x'):rep(2^30)" k`, "INCR k")
	p.wantGroup(":3, CODE_INVALID, :4", "INCR k", `lua "for i = 0, 1e4 do redis.call('set', i, 1) end" k`, "INCR k")
	p.Before = func(op *peerpb.Op) *pb.Result {
		if slices.ContainsFunc(op.Calls, func(call *peerpb.Op) bool { return string(call.Key) == "lost" }) {
			return operation.Refusal(pb.Code_CODE_UNREACHABLE, "")
		}
		return nil
	}
	p.wantGroup(":5, CODE_UNREACHABLE, :6, :7", "INCR k", "RENAME k lost", "INCR k", "INCR k")
}

func TestAScriptThatOnlyReadsNeverSeesAStateThatNeverWas(t *testing.T) {
	p, reads := newPair(t), 0
	p.Before = func(*peerpb.Op) *pb.Result {
		if reads++; reads == 2 {
			p.increment("a")
			p.increment("b")
		}
		return nil
	}
	p.want(p.leader, `lua "if redis.call('get', 'a') ~= redis.call('get', 'b') then error('torn') end return 1"`, ":1")
}

func TestAGroupThatKeepsLosingHoldsBackPlainWrites(t *testing.T) {
	for _, line := range []string{"INCR k", `lua "return redis.call('incr', 'k')" other`} {
		p := newPair(t)
		p.Before = func(op *peerpb.Op) *pb.Result {
			if operation.IsWrite(op) && !p.held.Load() {
				p.increment("k")
			}
			return nil
		}
		outcome := p.follower.Run(t.Context(), p.job(), p.steps(line))
		if want := fmt.Sprint(":", p.counts.Conflicts.Load()+1); show(outcome) != want || p.counts.Holds.Load() != 1 || p.held.Load() {
			t.Errorf("%s gave %s, not %s, after %d holds", line, show(outcome), want, p.counts.Holds.Load())
		}
	}
}

func TestANodeThatStopsDoesNotWaitForItsJobs(t *testing.T) {
	p := newPair(t)
	ctx, stop := context.WithCancel(t.Context())
	p.Before = func(*peerpb.Op) *pb.Result {
		stop()
		<-t.Context().Done()
		return noAnswer
	}
	if got := show(p.leader.Run(ctx, p.job(), p.steps("INCR k"))); got != "CODE_UNKNOWN" {
		t.Errorf("it gave %s", got)
	}
}

func TestAnOutcomeThatIsLostIsRecalled(t *testing.T) {
	p := newPair(t)
	p.link = func(work *peerpb.Work, result *pb.Result) *pb.Result {
		if work.Kind == peerpb.Work_KIND_RUN {
			return noAnswer
		}
		return result
	}
	p.want(p.follower, `lua "return redis.call('incr', KEYS[1])" k`, ":1")
	p.want(p.leader, "GET k", "$1 1")
}

func TestAJobWhoseOutcomeIsUnknownNeverRunsAgain(t *testing.T) {
	p := newPair(t)
	p.link = func(work *peerpb.Work, result *pb.Result) *pb.Result {
		if work.Kind != peerpb.Work_KIND_RUN {
			return result
		}
		p.leader.received = received{} // as after a restart
		return noAnswer
	}
	p.want(p.follower, "INCR k", "CODE_UNKNOWN")
	p.want(p.follower, "GET k", "$1 1")

	p.Before = func(op *peerpb.Op) *pb.Result {
		if result := p.Apply(op); !operation.IsWrite(op) {
			return result
		}
		return noAnswer
	}
	p.wantGroup("CODE_UNKNOWN, CODE_UNKNOWN", "INCR k", "INCR k")
	p.want(p.leader, "GET k", "$1 3")
}
