package executor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
)

// These crash points name moments in the life of a step, for fault tests.
const (
	afterRecord  = "step/recorded"
	afterLearner = "step/learner-added"
	afterPromote = "step/promoted"
	afterLead    = "step/led"
	afterRemove  = "step/removed"
	afterSplit   = "step/split"
	afterMerge   = "step/merged"
	afterEvent   = "step/finished"
)

// CrashPoints lists the moments at which an Executor calls the function that was given to New.
func CrashPoints() []string {
	return []string{afterRecord, afterLearner, afterPromote, afterLead, afterRemove, afterSplit, afterMerge, afterEvent}
}

// stage is one change that a step asks of a partition's leader.
type stage struct {
	// request does not yet name the partition, the epoch or a split's new partitions.
	request *peerpb.ChangeRequest
	doing   string
	after   string // the crash point that follows the change
}

var errOvertaken = errors.New("the partition has been changed by something else since the step was planned")

// nextStage returns a step's next change, or nil if the step is done. It looks only at the
// partition, which is why any controller can resume any step: the descriptor shows how many of the
// step's own changes were made, and a higher epoch than those explain means that the plan no
// longer holds.
func nextStage(step placement.Step, now keyspace.Route, active version.Protocol) (*stage, error) {
	if now.ID != step.Partition {
		return nil, errOvertaken
	}
	next, made := remaining(step, now, active)
	if next != nil && now.Epoch > step.Epoch+keyspace.Epoch(made) {
		return nil, errOvertaken
	}
	return next, nil
}

// remaining returns a step's next change, and by how much the step itself has raised the epoch.
func remaining(step placement.Step, now keyspace.Route, active version.Protocol) (next *stage, made int) {
	switch step.Action {
	case placement.AddReplica:
		return adding(step, now)
	case placement.RemoveReplica:
		return removing(step, now), 0
	case placement.MoveReplica:
		if next, made = adding(step, now); next != nil {
			return next, made
		}
		if next = removing(step, now); next != nil && now.Leader != step.To && (step.Lead || now.Leader == step.From) {
			next = leading(step)
		}
		return next, made
	case placement.MoveLeader:
		if now.Leader != step.To {
			next = leading(step)
		}
		return next, 0
	case placement.Split:
		return splitting(step, now, active)
	case placement.Merge:
		if now.Range.End <= step.Right.Range.Start {
			request := &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Merge{Merge: step.Right.Proto()}}
			next = &stage{request, fmt.Sprintf("absorbing partition %d", step.Right.ID), afterMerge}
		}
		return next, 0
	default: // No other kind of step is recorded.
		return nil, 0
	}
}

func adding(step placement.Step, now keyspace.Route) (*stage, int) {
	switch replica, there := now.On(step.To); {
	case !there:
		request := &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_AddLearner{AddLearner: uint64(step.To)}}
		return &stage{request, fmt.Sprintf("adding a learner on node %d", step.To), afterLearner}, 0
	case replica.Learner:
		request := &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Promote{Promote: uint64(step.To)}}
		return &stage{request, fmt.Sprintf("copying the data to node %d", step.To), afterPromote}, 1
	}
	return nil, 2
}

func removing(step placement.Step, now keyspace.Route) *stage {
	if _, there := now.On(step.From); !there {
		return nil
	}
	request := &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Remove{Remove: uint64(step.From)}}
	return &stage{request, fmt.Sprintf("removing the replica on node %d", step.From), afterRemove}
}

func leading(step placement.Step) *stage {
	request := &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Lead{Lead: uint64(step.To)}}
	return &stage{request, fmt.Sprintf("handing the lead to node %d", step.To), afterLead}
}

// piecesPerEntry returns how many partitions one change may create. There is a bound because each
// piece gets a copy of the deduplication table, and all are stored in one batch.
func piecesPerEntry(active version.Protocol) int {
	if active < version.CheapSteps {
		return 1
	}
	return 16
}

func splitting(step placement.Step, now keyspace.Route, active version.Protocol) (*stage, int) {
	left, found := slices.BinarySearch(step.SplitAt, now.Range.End)
	made := len(step.SplitAt) - left
	if !found && made > 0 {
		// The partition ends at a key that is not one of this step's split keys.
		left, made = len(step.SplitAt), 0
	}
	if left == 0 {
		return nil, made
	}
	first := max(0, left-piecesPerEntry(active))
	next := &stage{new(peerpb.ChangeRequest), "splitting at " + step.SplitAt[first].String(), afterSplit}
	if active < version.CheapSteps {
		next.request.Change = &peerpb.ChangeRequest_Split{Split: &peerpb.SplitAt{Address: []byte(step.SplitAt[first])}}
		return next, made
	}
	split := new(peerpb.MultiSplit)
	for i := first; i < left; i++ {
		piece := &peerpb.Piece{Start: []byte(step.SplitAt[i])}
		if i < len(step.Leaders) {
			piece.Leader = uint64(step.Leaders[i])
		}
		split.Pieces = append(split.Pieces, piece)
	}
	if left-first > 1 {
		next.doing = fmt.Sprintf("splitting into %d pieces", left-first+1)
	}
	next.request.Change = &peerpb.ChangeRequest_MultiSplit{MultiSplit: split}
	return next, made
}
