package work

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// jobs returns some jobs of one line, and a function that waits for their outcomes and says when each came.
func (p *pair) jobs(lines ...string) (jobs []*job, outcomes func() string) {
	began, shown := time.Now(), make([]chan string, len(lines))
	for i, line := range lines {
		shown[i] = make(chan string, 1)
		jobs = append(jobs, &job{Job: p.job(), steps: p.steps(line), done: func(outcome *peerpb.JobOutcome) {
			shown[i] <- fmt.Sprint(show(outcome), " at ", time.Since(began))
		}})
	}
	return jobs, func() string {
		var all []string
		for _, one := range shown {
			all = append(all, <-one)
		}
		return strings.Join(all, ", ")
	}
}

func TestAGroupKeepsNoCopiesOfValues(t *testing.T) {
	p := newPair(t)
	p.Apply(&peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k"), Value: make([]byte, 512<<10)})
	var atCommit runtime.MemStats
	p.Before = func(op *peerpb.Op) *pb.Result {
		if operation.IsWrite(op) {
			runtime.GC()
			runtime.ReadMemStats(&atCommit)
		}
		return nil
	}
	jobs, _ := p.jobs(slices.Repeat([]string{"APPEND k x"}, 128)...)
	if p.leader.runAll(jobs, nil); atCommit.HeapAlloc == 0 || atCommit.HeapAlloc > 32<<20 {
		t.Errorf("%d MiB were held at the commit", atCommit.HeapAlloc>>20)
	}
}

func TestOneJobsDeadlineDoesNotFailAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, reads := newPair(t), 0
		p.Before = func(op *peerpb.Op) *pb.Result {
			if string(op.Key) == "other" {
				if reads++; reads == 1 {
					time.Sleep(2 * time.Millisecond)
				}
			}
			return nil
		}
		jobs, outcomes := p.jobs("INCR k", `lua "redis.call('get', 'other') return redis.call('incr', 'k')" k`)
		jobs[0].Deadline = p.Now().Add(time.Millisecond).UnixNano()
		p.leader.runAll(jobs, nil)
		if got := outcomes(); got != ":1 at 2ms, :2 at 2ms" {
			t.Errorf("the group gave %s", got)
		}
	})
}

func TestAJobWhoseKeyIsDownLeavesItsLine(t *testing.T) {
	for bad, want := range map[string]string{
		"MGET k down": "CODE_UNREACHABLE at 1m0s", `lua "return redis.call('get', 'down')" k`: "CODE_UNREACHABLE at 1m0s",
		"EXISTS slow": ":0 at ",
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newPair(t)
			jobs, outcomes := p.jobs(bad, "INCR k", "EXISTS other")
			p.leader.runAll(jobs, nil)
			if got := outcomes(); !strings.HasPrefix(got, want) || !strings.HasSuffix(got, ", :1 at 500ms, :0 at 500ms") {
				t.Errorf("with %s, the group gave %s", bad, got)
			}
		})
	}
}

func TestARunawayScriptStaysOutOfTheRoundsAfterALoss(t *testing.T) {
	p, losses, runs := newPair(t), 0, 0
	p.Before = func(op *peerpb.Op) *pb.Result {
		if string(op.Key) == "marker" {
			runs++
		} else if operation.IsWrite(op) && !p.held.Load() {
			p.increment("k")
			losses++
		}
		return nil
	}
	p.wantGroup(":3, CODE_INVALID", "INCR k", `lua "redis.call('get', 'marker') return ('x'):rep(2^30)" k`)
	if runs != 2 {
		t.Errorf("it ran %d times, with %d losses", runs, losses)
	}

	// One that has used no key is answered before the others have committed.
	jobs, _ := p.jobs("INCR k", `lua "return ('x'):rep(2^30)" k`)
	losses = 0
	jobs[1].done = func(*peerpb.JobOutcome) { runs = losses }
	if p.leader.runAll(jobs, nil); runs != 0 {
		t.Errorf("it was answered after %d losses", runs)
	}
}

func TestAnExpiryIsReckonedFromAfterTheRead(t *testing.T) {
	for _, line := range []string{`lua "return redis.call('set', 'k', 1, 'px', 1000)" k`, "SET k 1 NX PX 1000"} {
		synctest.Test(t, func(t *testing.T) {
			p := newPair(t)
			p.Before = func(op *peerpb.Op) *pb.Result {
				if !operation.IsWrite(op) {
					time.Sleep(2 * time.Second)
				}
				return nil
			}
			p.want(p.leader, line, "+OK")
			p.Before = nil
			p.want(p.leader, "PTTL k", ":1000")
		})
	}
}

func TestATryThatLosesAppliesNothing(t *testing.T) {
	p := newPair(t)
	p.Before = func(op *peerpb.Op) *pb.Result {
		if operation.IsWrite(op) {
			p.increment("k")
		}
		return nil
	}
	j := p.job()
	j.Key = nil
	if got := show(p.leader.Try(t.Context(), j, p.steps("INCRBY k 10"))); got != "CODE_VERSION_MISMATCH" {
		t.Errorf("it gave %s", got)
	}
	p.want(p.leader, "GET k", "$1 1")
}

func TestOnlyTheJobsOfACommitInDoubtAreInDoubt(t *testing.T) {
	p, commits := newPair(t), 0
	p.Before = func(op *peerpb.Op) *pb.Result {
		if operation.IsWrite(op) {
			if commits++; commits == 1 {
				return noAnswer
			}
		}
		return nil
	}
	p.wantGroup("CODE_UNKNOWN, CODE_UNKNOWN, CODE_INVALID, :1, :2", "INCR k", "INCR k", `lua "return ('x'):rep(2^30)" k`, "INCR k", "INCR k")
}
