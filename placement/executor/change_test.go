package executor

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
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
