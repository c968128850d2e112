package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
)

// bucket carries out a Bucket step. That is a single change, so there is nothing to record or
// resume: if the controller stops, the next one finds either the span or the sequence.
func (e *Executor) bucket(ctx context.Context, step placement.Step) error {
	request := &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Bucket{Bucket: &peerpb.Bucket{
		Start: []byte(step.Within.Start), End: []byte(step.Within.End), Earlier: []byte(step.Earlier), Later: []byte(step.Later),
		Lanes: uint32(step.Lanes), ShardBy: []byte(step.ShardBy),
	}}}
	before, _ := e.cluster.Route(step.Range.Start)
	for refusals := 0; ctx.Err() == nil; syncx.Sleep(ctx, retryInterval) {
		now, known := e.cluster.Route(step.Range.Start)
		switch {
		case !known:
			continue
		case now.ID == step.Partition && len(now.Spans) > len(before.Spans):
			return nil // An earlier attempt succeeded, but its reply was lost.
		case now.ID != step.Partition || now.Epoch > step.Epoch:
			return errOvertaken
		}
		switch response, timedOut := e.attempt(ctx, now, request); {
		case response.GetOutcome() == peerpb.ChangeResponse_OUTCOME_DONE:
			return nil
		case response.GetOutcome() == peerpb.ChangeResponse_OUTCOME_REFUSED && !timedOut:
			if refusals++; refusals == maxRefusals {
				return fmt.Errorf("partition %d refused: %s", step.Partition, response.GetReason())
			}
		}
	}
	return errors.New("it took too long")
}
