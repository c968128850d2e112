// Package checkpoint is one node's part in a backup. It holds the data of the partitions that the node
// leads as it was at the backup point, a moment that all nodes share, and reads it out page by page.
// The backup's coordinator, which is not in this package, takes all nodes through two passes.
//
// The first pass checkpoints each partition at the index that its leader has applied. The second pass
// begins only when the first has ended on all nodes. It takes a read index, which covers all that was
// committed before that moment, and checks that no entry since the checkpoint has altered the
// partition. So at that one moment every partition was just as it is in its checkpoint.
//
// This argument rests on the log alone. Writes are paused between the passes only to make it likely
// that the check succeeds, so the pause is neither logged nor replicated: the leader stops proposing,
// and writes wait in its queue. If the pause lapses or the leader changes, the check fails, and there
// is nothing to undo.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	"github.com/heatsink-kv/heatsink/storage"
)

// maxPause is how long a backup holds a partition's writes, at most.
const maxPause = 900 * time.Millisecond

// Replica is what a checkpoint needs of a partition's leader.
type Replica struct {
	State func() *fsm.State
	// Altered returns the index of the last entry that changed the partition's range or data.
	Altered func() uint64
	// Turn is held to keep writes waiting.
	Turn wait.Turn
	// ApplyAllCommitted waits until every entry that was committed before the call is applied.
	ApplyAllCommitted func(context.Context) error
}

var (
	// ErrAltered says that a partition failed the check.
	ErrAltered = errors.New("it changed after its checkpoint")
	errLapsed  = errors.New("the pause lapsed first")
	// A frozen partition's range may take writes in its neighbour, which its own log would not show.
	errFrozen = errors.New("it is being merged")
)

// checkpoint takes some replicas through the steps of one backup. Its session guards it.
type checkpoint struct {
	node *Node
	// last is the latest step that has succeeded, up to the check.
	last     peerpb.CheckpointRequest_Step
	replicas []Replica

	// The rest is set by the pause. states has one for each replica.
	states []*fsm.State
	data   *storage.Checkpoint
	time   storage.Timestamp
	resume context.CancelFunc
}

func (c *checkpoint) answer(ctx context.Context, request *peerpb.CheckpointRequest) (reply *peerpb.CheckpointReply, err error) {
	within := keyspace.Range{Start: keyspace.Address(request.Start), End: keyspace.Address(request.End)}
	switch step := request.Step; {
	case c.last == peerpb.CheckpointRequest_STEP_CHECK && step == peerpb.CheckpointRequest_STEP_READ:
		return c.readPage(within, request.Committed)
	case c.last == peerpb.CheckpointRequest_STEP_CHECK && step == peerpb.CheckpointRequest_STEP_READ_DECISION:
		return c.readDecision(request.Attempt)
	case c.last == peerpb.CheckpointRequest_STEP_CHECK && step == peerpb.CheckpointRequest_STEP_READ_STRIPE:
		return c.readStripe(within.Start, request.Generation)
	case step != c.last+1:
		return nil, fmt.Errorf("%s cannot follow %s", step, c.last)
	case step == peerpb.CheckpointRequest_STEP_FIND:
		reply = c.find(ctx, within)
	case step == peerpb.CheckpointRequest_STEP_PAUSE:
		reply, err = c.pause(ctx)
	default:
		reply, err = new(peerpb.CheckpointReply), c.check()
	}
	if err == nil {
		c.last++
	}
	return reply, err
}

// each runs work for all replicas at once, and returns their errors in order.
func (c *checkpoint) each(work func(i int, r Replica) error) []error {
	errs := make([]error, len(c.replicas))
	var working sync.WaitGroup
	for i, r := range c.replicas {
		working.Go(func() {
			if err := work(i, r); err != nil {
				errs[i] = fmt.Errorf("partition %d: %w", r.State().ID, err)
			}
		})
	}
	working.Wait()
	return errs
}

// find keeps only the replicas whose leadership a majority confirms, so that no writes are paused for
// a backup that cannot succeed.
func (c *checkpoint) find(ctx context.Context, within keyspace.Range) *peerpb.CheckpointReply {
	c.replicas = c.node.Leaders(within)
	reply := new(peerpb.CheckpointReply)
	var confirmed []Replica
	for i, err := range c.each(func(_ int, r Replica) error { return r.ApplyAllCommitted(ctx) }) {
		if state := c.replicas[i].State(); err == nil && state.Frozen == nil {
			confirmed, reply.States = append(confirmed, c.replicas[i]), append(reply.States, state.Proto())
		}
	}
	c.replicas = confirmed
	return reply
}

func (c *checkpoint) pause(ctx context.Context) (*peerpb.CheckpointReply, error) {
	paused, resume := context.WithTimeout(ctx, maxPause)
	c.resume, c.states = resume, make([]*fsm.State, len(c.replicas))
	if err := cmp.Or(c.each(func(i int, r Replica) error {
		if !r.Turn.Take(paused) {
			return errLapsed
		}
		context.AfterFunc(paused, r.Turn.Give)
		if c.states[i] = r.State(); c.states[i].Frozen != nil {
			return errFrozen
		}
		return nil
	})...); err != nil {
		return nil, err
	}
	// The data is checkpointed after the states were read, so it has all that they have. The check
	// shows that it has no more.
	c.data, c.time = c.node.Store.Checkpoint(), c.node.Now()
	reply := &peerpb.CheckpointReply{Time: int64(c.time)}
	for _, state := range c.states {
		reply.States = append(reply.States, state.Proto())
	}
	return reply, nil
}

func (c *checkpoint) check() error {
	defer c.resume()
	// A partition that nobody writes to passes even after its pause has lapsed.
	ctx, cancel := context.WithTimeout(c.node.Tasks.Context(), consensus.ApplyTimeout)
	defer cancel()
	return cmp.Or(c.each(func(i int, r Replica) error {
		if err := r.ApplyAllCommitted(ctx); err != nil {
			return err
		}
		if keyspace.Index(r.Altered()) > c.states[i].Applied {
			return ErrAltered
		}
		return nil
	})...)
}

// ownerOf returns the state of the partition that has an address. The store's checkpoint holds the
// node's other data too, but that is no part of the backup.
func (c *checkpoint) ownerOf(at keyspace.Address) (*fsm.State, error) {
	for _, state := range c.states {
		if state.Range.Contains(at) {
			return state, nil
		}
	}
	return nil, fmt.Errorf("%s is in no checkpoint on node %d", at, c.node.ID)
}

// readPage reads from the partition that has the start of a range. If the page has intents of attempts
// whose fates are not among those given, it returns those attempts instead.
func (c *checkpoint) readPage(within keyspace.Range, committed map[uint64]bool) (*peerpb.CheckpointReply, error) {
	state, err := c.ownerOf(within.Start)
	if err != nil {
		return nil, err
	}
	view := c.data.View()
	defer view.Close()
	reading := &fsm.Reading{Now: max(c.time, state.Time), Committed: map[operation.AttemptID]bool{}}
	for id, fate := range committed {
		reading.Committed[operation.AttemptID(id)] = fate
	}
	for address, intent := range view.Intents(within.Intersect(state.Range)) {
		reading.Held = append(reading.Held, fsm.HeldKey{Address: address, Intent: intent})
	}
	page := fsm.ScanForBackup(view, within, state, reading)
	if len(reading.Unasked) > 0 {
		return &peerpb.CheckpointReply{Undecided: slices.Collect(maps.Values(reading.Unasked))}, nil
	}
	return &peerpb.CheckpointReply{Page: page}, nil
}

// readDecision relies on all checkpoints being of one moment. A decision is dropped only after its
// intents, so one of those cannot be in a checkpoint without it.
func (c *checkpoint) readDecision(attempt *peerpb.Attempt) (*peerpb.CheckpointReply, error) {
	if _, err := c.ownerOf(keyspace.Address(attempt.GetDecider())); err != nil {
		return nil, err
	}
	view := c.data.View()
	defer view.Close()
	return &peerpb.CheckpointReply{Committed: view.Decision(attempt).GetOutcome() == peerpb.Decision_OUTCOME_COMMITTED}, nil
}

func (c *checkpoint) readStripe(at keyspace.Address, generation uint64) (*peerpb.CheckpointReply, error) {
	if _, err := c.ownerOf(at); err != nil {
		return nil, err
	}
	view := c.data.View()
	defer view.Close()
	record, _ := view.Record(at)
	return &peerpb.CheckpointReply{Stripe: fsm.ReadStripe(record, generation)}, nil
}
