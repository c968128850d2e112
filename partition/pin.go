package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// This is a node's part in a backup's cut. The first pass pins each partition at the index
// that its leader has applied. The second begins only when the first has ended on all nodes.
// It takes a read index, which covers all that was committed before that moment, and finds
// that no entry since the pinned one has altered the partition. So at that one moment every
// partition was just as it is pinned.
//
// That rests on the log alone. The pause only makes it likely that the check passes, so it
// is neither logged nor replicated: the leader stops proposing writes, and they wait in its
// queue. If the pause lapses or the leader changes, the check fails, and nothing is left
// to undo.

// maxPause is how long a backup holds a partition's writes, at most.
const maxPause = 900 * time.Millisecond

// alters reports whether an entry may change what a partition owns or what its keys read as.
// A sweep removes only what reads as absent already.
func alters(command *peerpb.Command) bool {
	return len(command.Ops) > 0 || command.Change != nil && command.GetSweep() == nil && command.GetDigest() == nil
}

// pinner takes some replicas through the steps of a cut. One goroutine uses it.
type pinner struct {
	host *Host
	// last is the latest step that has succeeded, up to the check.
	last     peerpb.PinRequest_Step
	replicas []*Replica

	// The rest is set by the pause. states has one for each replica.
	states []*fsm.State
	data   *storage.Pin
	time   storage.Timestamp
	resume context.CancelFunc
}

func (p *pinner) answer(ctx context.Context, request *peerpb.PinRequest) (reply *peerpb.PinReply, err error) {
	within := keyspace.Range{Start: keyspace.Address(request.Start), End: keyspace.Address(request.End)}
	switch step := request.Step; {
	case p.last == peerpb.PinRequest_STEP_CHECK && step == peerpb.PinRequest_STEP_READ:
		return p.readPage(within)
	case p.last == peerpb.PinRequest_STEP_CHECK && step == peerpb.PinRequest_STEP_READ_STRIPE:
		return p.readStripe(within.Start, request.Generation)
	case step != p.last+1:
		return nil, fmt.Errorf("%s cannot follow %s", step, p.last)
	case step == peerpb.PinRequest_STEP_FIND:
		reply = p.find(ctx, within)
	case step == peerpb.PinRequest_STEP_PAUSE:
		reply, err = p.pause(ctx)
	default:
		reply, err = new(peerpb.PinReply), p.check()
	}
	if err == nil {
		p.last++
	}
	return reply, err
}

func (p *pinner) close() {
	if p.resume != nil {
		p.resume()
	}
	if p.data != nil {
		p.data.Close()
	}
}

// each runs work for all replicas at once, and returns their errors in order.
func (p *pinner) each(work func(i int, r *Replica) error) []error {
	errs := make([]error, len(p.replicas))
	var working sync.WaitGroup
	for i, r := range p.replicas {
		working.Go(func() {
			if err := work(i, r); err != nil {
				errs[i] = fmt.Errorf("partition %d: %w", r.id, err)
			}
		})
	}
	working.Wait()
	return errs
}

func firstError(errs []error) error {
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}

// find keeps the leaders that are confirmed, so that no writes are paused for a cut that
// cannot succeed.
func (p *pinner) find(ctx context.Context, within keyspace.Range) *peerpb.PinReply {
	for _, r := range p.host.overlapping(keyspace.Descriptor{Range: within}) {
		if r.Leading() && r.id != keyspace.SystemPartition {
			p.replicas = append(p.replicas, r)
		}
	}
	reply := new(peerpb.PinReply)
	var confirmed []*Replica
	for i, err := range p.each(func(_ int, r *Replica) error { return r.applyAllCommitted(ctx) }) {
		if state := p.replicas[i].state.Load(); err == nil && state.Frozen == nil {
			confirmed, reply.States = append(confirmed, p.replicas[i]), append(reply.States, state.Proto())
		}
	}
	p.replicas = confirmed
	return reply
}

var (
	errLapsed  = errors.New("the pause lapsed first")
	errAltered = errors.New("it changed after it was pinned")
	// Its range may take writes in its neighbour, of which its own log would show nothing.
	errFrozen = errors.New("it is being merged")
)

func (p *pinner) pause(ctx context.Context) (*peerpb.PinReply, error) {
	paused, resume := context.WithTimeout(ctx, maxPause)
	p.resume, p.states = resume, make([]*fsm.State, len(p.replicas))
	if err := firstError(p.each(func(i int, r *Replica) error {
		if !r.proposing.Acquire(paused) {
			return errLapsed
		}
		context.AfterFunc(paused, r.proposing.Release)
		if p.states[i] = r.state.Load(); p.states[i].Frozen != nil {
			return errFrozen
		}
		return nil
	})); err != nil {
		return nil, err
	}
	// The data is pinned after the states were read, so it has all that they have. The check
	// shows that it has no more.
	p.data, p.time = p.host.config.Store.Pin(), p.host.now()
	reply := &peerpb.PinReply{Time: int64(p.time)}
	for _, state := range p.states {
		reply.States = append(reply.States, state.Proto())
	}
	return reply, nil
}

func (p *pinner) check() error {
	defer p.resume()
	// A partition that nobody writes to passes even after its pause has lapsed.
	ctx, cancel := context.WithTimeout(p.host.ctx, consensus.ApplyTimeout)
	defer cancel()
	return firstError(p.each(func(i int, r *Replica) error {
		if err := r.applyAllCommitted(ctx); err != nil {
			return err
		}
		if keyspace.Index(r.altered.Load()) > p.states[i].Applied {
			return errAltered
		}
		return nil
	}))
}

// applyAllCommitted waits, as a read on the leader does, until this replica has applied every
// entry that was committed before the call.
func (r *Replica) applyAllCommitted(ctx context.Context) error {
	results := make(chan *pb.Result, 1)
	if refusal := r.reads.push(request{op: indexOnly, done: func(result *pb.Result) { results <- result }}); refusal != nil {
		return errors.New(refusal.Message)
	}
	select {
	case result := <-results:
		if result.Code != pb.Code_CODE_OK || !r.group.Reads.AwaitApplied(keyspace.Index(result.Version)) {
			return errNotLeader
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
