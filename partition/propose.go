package partition

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// proposer puts commands in a replica's log and waits for their outcomes.
type proposer struct {
	*core
	// turn is held from a proposal of writes or of a sweep until its outcome. Entries that overlap each
	// hold a share. The whole turn is also held to keep writes waiting during a transfer or a backup's pause.
	turn wait.Turn
	// changeInDoubt is set when the wait for a change has ended without its outcome. The change may yet apply.
	changeInDoubt atomic.Bool
}

// applied is the outcome of an entry.
type applied struct {
	index keyspace.Index
	// results has one for each operation, on the leader only.
	results []pb.Result
	// refusal says why the entry's change was not made.
	refusal error
}

// propose appends a command, with any operations, and waits until it is applied.
func (p *proposer) propose(ctx context.Context, command *peerpb.Command, ops ...*peerpb.Op) (*applied, error) {
	rules, now := p.config.Version.Protocol(), p.config.Clock.Read()
	command.Version, command.Time = rules.Field(), now.Time.UnixNano()
	if rules >= version.RenewedRequests {
		command.ClockEpoch = uint32(now.Epoch)
	}
	data, err := encodeEntry(command, ops)
	if err != nil {
		return nil, err
	}
	result, err := p.group.Propose(ctx, data)
	outcome, _ := result.(*applied)
	return outcome, err
}

func (p *proposer) proposeEmpty() error {
	_, err := p.propose(p.ctx, new(peerpb.Command))
	return err
}

// proposeBlank puts an entry without values at the end of the log, unless writes are under way.
func (p *proposer) proposeBlank() {
	if !p.turn.TryTake() {
		return
	}
	defer p.turn.Give()
	ctx, cancel := context.WithTimeout(p.ctx, time.Second)
	defer cancel()
	_, _ = p.propose(ctx, new(peerpb.Command)) // the next truncation tries again
}

// barrier returns the state once all earlier entries are applied. If it fails, the
// change itself has not been proposed.
func (p *proposer) barrier(ctx context.Context) (*fsm.State, error) {
	if _, err := p.propose(ctx, new(peerpb.Command)); err != nil {
		return nil, errNotLeader
	}
	return p.state.Load(), nil
}

func (p *proposer) proposeChange(ctx context.Context, command *peerpb.Command) (keyspace.Index, error) {
	outcome, err := p.propose(ctx, command)
	switch {
	case err != nil:
		p.changeInDoubt.Store(true)
		return 0, err
	case outcome.refusal != nil:
		return 0, outcome.refusal
	}
	return outcome.index, nil
}
