package controller

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/executor"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxCommands bounds the operators' commands that run at one time.
const maxCommands = 64

// commandRunner runs operators' commands on partitions.
type commandRunner struct {
	term      *term
	snapshots *snapshots
	executor  *executor.Executor
	slots     chan struct{} // holds a token for each command that is running
}

// command is one run of an operator's command. Every command is safe to repeat, so that it can be
// sent to the next controller if this one stops.
type command struct {
	runner   *commandRunner
	progress func(string)
	actor    string // who asked for the command
	// unreserve gives back the partitions that the command has reserved. It is nil while there are none.
	unreserve func()
}

// run runs a command and sends its progress to the caller. The command goes on if the caller
// leaves. The work function returns the last line of progress.
func (r *commandRunner) run(ctx context.Context, send func(*pb.Progress), work func(*command) (string, error)) error {
	if err := r.term.awaitWarm(ctx); err != nil {
		return err
	}
	select {
	case r.slots <- struct{}{}:
	default:
		return status.Errorf(codes.Unavailable, "%d commands are being carried out, which is the limit", maxCommands)
	}
	var (
		lines  = make(chan string, 64) // lines beyond these are dropped
		result string
		err    error
	)
	go func() {
		cmd := &command{runner: r, actor: auth.Actor(ctx), progress: func(line string) {
			select {
			case lines <- line:
			default:
			}
		}}
		result, err = work(cmd)
		cmd.release()
		close(lines)
		<-r.slots
	}()
	for {
		select {
		case line, more := <-lines:
			if more {
				send(&pb.Progress{Message: line})
				continue
			}
			if err == nil {
				send(&pb.Progress{Message: result})
			} else if r.term.ctx.Err() != nil {
				return ErrNoController
			}
			return err
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

// wait returns once all commands have ended, and lets no more start.
func (r *commandRunner) wait() {
	for range maxCommands {
		r.slots <- struct{}{}
	}
}

func (cmd *command) release() {
	if cmd.unreserve != nil {
		cmd.unreserve()
		cmd.unreserve = nil
	}
}

// reserve keeps the planner away from the partitions that pick chooses, and returns them once no
// step is changing them. Those steps may change what pick chooses, so it picks again until it gets the same ones.
func (cmd *command) reserve(pick func(placement.Snapshot) ([]placement.Partition, error)) (placement.Snapshot, []placement.Partition, error) {
	var held []keyspace.PartitionID
	for {
		snapshot := cmd.runner.snapshots.unloaded()
		picked, err := pick(snapshot)
		if err != nil {
			return snapshot, nil, err
		}
		ids := slicex.Map(picked, func(p placement.Partition) keyspace.PartitionID { return p.ID })
		if slices.Equal(ids, held) {
			return snapshot, picked, nil
		}
		cmd.release()
		release, err := cmd.runner.executor.Reserve(cmd.runner.term.ctx, cmd.progress, ids...)
		if err != nil {
			return snapshot, nil, ErrNoController
		}
		cmd.unreserve, held = release, ids
	}
}

func (cmd *command) reserveOne(id keyspace.PartitionID) (placement.Snapshot, placement.Partition, error) {
	snapshot, held, err := cmd.reserve(func(snapshot placement.Snapshot) ([]placement.Partition, error) {
		at, err := partitionIn(snapshot, id)
		if err != nil {
			return nil, err
		}
		return snapshot.Partitions[at : at+1], nil
	})
	if err != nil {
		return snapshot, placement.Partition{}, err
	}
	return snapshot, held[0], nil
}

// execute runs a step on a partition that the command has reserved. The format and values give its reason.
func (cmd *command) execute(snapshot placement.Snapshot, p placement.Partition, step placement.Step, format string, values ...any) error {
	if live := liveVoters(snapshot, p, 0); live < p.Quorum() {
		return refusal("partition %d cannot be changed: %d of its %d voters are up, and it takes %d", p.ID, live, len(p.Voters()), p.Quorum())
	}
	step.Partition, step.Epoch, step.Range, step.Reason, step.Actor = p.ID, p.Epoch, p.Range, reason.Format(format, values...), cmd.actor
	if err := cmd.runner.executor.Execute(step, cmd.progress); err != nil {
		return status.Errorf(codes.Aborted, "the %s of partition %d was given up: %v", step.Action, p.ID, err)
	}
	return nil
}
