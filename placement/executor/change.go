package executor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
)

const (
	attemptTimeout = 10 * time.Second
	retryInterval  = 100 * time.Millisecond
	// A leader refuses some changes only because it has just been elected, or is finishing another
	// change. So a step is given up only after this many refusals in a row.
	maxRefusals = 8
)

// makeChanges makes those changes of a step that have not been made yet.
func (e *Executor) makeChanges(ctx context.Context, step placement.Step, progress func(string)) error {
	var (
		// The ids for a split's new partitions are reused only for attempts at the same epoch. At a
		// later epoch, they may have been taken.
		named    *peerpb.ChangeRequest
		doing    string
		obstacle = "the partition's leader is not known"
		refusals int
	)
	for ctx.Err() == nil {
		now, known := e.cluster.Route(step.Range.Start)
		if !known || now.Epoch < step.Epoch {
			syncx.Sleep(ctx, retryInterval) // A new controller may not have heard of the partition yet.
			continue
		}
		next, err := nextStage(step, now, e.cluster.ActiveVersion())
		if err != nil || next == nil {
			return err
		}
		if step.Action == placement.Merge {
			if right, known := e.cluster.Route(step.Right.Range.Start); known && right.ID != step.Partition && right.Epoch > step.Right.Epoch {
				return errOvertaken
			}
		}
		if next.doing != doing {
			doing = next.doing
			progress(fmt.Sprintf("partition %d: %s", step.Partition, doing))
		}
		if step.Action == placement.Split {
			if named.GetEpoch() != uint64(now.Epoch) {
				if named, err = next.request, e.namePieces(ctx, next.request); err != nil {
					return err
				}
			}
			next.request = named
		}
		response, timedOut := e.attempt(ctx, now, next.request)
		after, _ := e.cluster.Route(step.Range.Start)
		switch outcome := response.GetOutcome(); {
		case outcome == peerpb.ChangeResponse_OUTCOME_DONE:
			e.reached(next.after)
			refusals = 0
			if after.Epoch != now.Epoch || after.Leader != now.Leader {
				continue
			}
		case outcome == peerpb.ChangeResponse_OUTCOME_REFUSED && !timedOut, outcome == peerpb.ChangeResponse_OUTCOME_STALE:
			if refusals++; refusals == maxRefusals {
				return fmt.Errorf("%s was refused: %s", doing, response.GetReason())
			}
		}
		obstacle = fmt.Sprintf("it was %s (%s)", doing, response.GetReason())
		syncx.Sleep(ctx, retryInterval)
	}
	if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	return fmt.Errorf("it took too long: %s", obstacle)
}

func (e *Executor) attempt(ctx context.Context, now keyspace.Route, request *peerpb.ChangeRequest) (response *peerpb.ChangeResponse, timedOut bool) {
	deadline := time.Now().Add(attemptTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	request.Partition, request.Epoch = uint64(now.ID), uint64(now.Epoch)
	response = e.cluster.Change(ctx, now.Range.Start, request)
	return response, time.Until(deadline) < retryInterval
}

// namePieces gives an id to each partition that a split is to create.
func (e *Executor) namePieces(ctx context.Context, request *peerpb.ChangeRequest) error {
	if split := request.GetSplit(); split != nil {
		id, err := e.cluster.NewPartitionID(ctx)
		split.Child = uint64(id)
		return err
	}
	for _, piece := range request.GetMultiSplit().GetPieces() {
		id, err := e.cluster.NewPartitionID(ctx)
		if err != nil {
			return err
		}
		piece.Partition = uint64(id)
	}
	return nil
}
