package executor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
)

type numbering struct {
	*scripted
	last keyspace.PartitionID
}

func (n *numbering) NewPartitionID(context.Context) (keyspace.PartitionID, error) {
	n.last++
	return n.last, nil
}

func TestSplitWhoseReplyIsLostDoesNotGiveItsChildsIDToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var children []uint64
		cluster := &numbering{last: 10}
		cluster.scripted = newScripted(func(request *peerpb.ChangeRequest) peerpb.ChangeResponse_Outcome {
			children = append(children, request.GetSplit().GetChild())
			cluster.directory[0] = applyChange(cluster.directory[0], request)
			return peerpb.ChangeResponse_OUTCOME_UNKNOWN
		})
		whole := cluster.directory[0]
		step := placement.Step{Action: placement.Split, Partition: whole.ID, Epoch: whole.Epoch, Range: whole.Range, SplitAt: []keyspace.Address{"d", "h"}}
		if err := New(t.Context(), cluster, nil).Execute(step, nil); err != nil || len(children) != 2 || children[0] == children[1] {
			t.Errorf("got error %v, and the children %v", err, children)
		}
	})
}

func TestASplitTakesAsFewEntriesAsTheActiveVersionAllows(t *testing.T) {
	most := piecesPerEntry(version.CheapSteps)
	for _, test := range []struct {
		active version.Protocol
		keys   int
		calls  string
	}{
		{version.First, 2, "record change change done forget"},
		{version.CheapSteps, most, "change done"},
		{version.CheapSteps, most + 1, "record change change done forget"},
	} {
		var pieces []*peerpb.Piece
		cluster := &numbering{last: 10, scripted: newScripted(func(request *peerpb.ChangeRequest) peerpb.ChangeResponse_Outcome {
			pieces = slices.Concat(request.GetMultiSplit().GetPieces(), pieces)
			return peerpb.ChangeResponse_OUTCOME_DONE
		})}
		cluster.active = test.active
		whole := cluster.directory[0]
		step := placement.Step{Action: placement.Split, Partition: whole.ID, Epoch: whole.Epoch, Range: whole.Range, Leaders: []keyspace.NodeID{3, 0, 2}}
		for i := range test.keys {
			step.SplitAt = append(step.SplitAt, keyspace.Address(fmt.Sprintf("b%02d", i)))
		}
		if err := New(t.Context(), cluster, nil).Execute(step, nil); err != nil || strings.Join(cluster.calls, " ") != test.calls {
			t.Errorf("%+v: got error %v after the calls %q", test, err, cluster.calls)
		}
		ids, leaders := map[uint64]bool{}, slices.Concat(step.Leaders, make([]keyspace.NodeID, test.keys))
		for i, piece := range pieces {
			if keyspace.Address(piece.Start) != step.SplitAt[i] || keyspace.NodeID(piece.Leader) != leaders[i] || ids[piece.Partition] {
				t.Errorf("%+v: piece %d is %v", test, i, piece)
			}
			ids[piece.Partition] = true
		}
		if (len(pieces) > 0) != (test.active >= version.CheapSteps) {
			t.Errorf("%+v: %d pieces were sent", test, len(pieces))
		}
	}
}
