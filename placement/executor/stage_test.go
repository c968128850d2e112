package executor

import (
	"errors"
	"slices"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
)

// applyChange returns the partition as it is after its leader has made a change.
func applyChange(now keyspace.Route, request *peerpb.ChangeRequest) keyspace.Route {
	now.Replicas = slices.Clone(now.Replicas)
	on := func(node uint64) int {
		return slices.IndexFunc(now.Replicas, func(r keyspace.Replica) bool { return uint64(r.Node) == node })
	}
	switch change := request.GetChange().(type) {
	case *peerpb.ChangeRequest_Lead:
		now.Leader = keyspace.NodeID(change.Lead)
		return now
	case *peerpb.ChangeRequest_AddLearner:
		now.Replicas = append(now.Replicas, keyspace.Replica{Node: keyspace.NodeID(change.AddLearner), Learner: true})
	case *peerpb.ChangeRequest_Promote:
		now.Replicas[on(change.Promote)].Learner = false
	case *peerpb.ChangeRequest_Remove:
		now.Replicas = slices.Delete(now.Replicas, on(change.Remove), on(change.Remove)+1)
	case *peerpb.ChangeRequest_Split:
		now.Range.End = keyspace.Address(change.Split.GetAddress())
	case *peerpb.ChangeRequest_MultiSplit:
		now.Range.End = keyspace.Address(change.MultiSplit.Pieces[0].Start)
		now.Epoch += keyspace.Epoch(len(change.MultiSplit.Pieces) - 1)
	case *peerpb.ChangeRequest_Merge:
		now.Range.End = keyspace.Address(change.Merge.GetEnd())
	}
	now.Epoch++
	return now
}

func TestAStepResumesAtEveryStageUnlessOvertaken(t *testing.T) {
	begin := keyspace.Route{Leader: 1, Descriptor: keyspace.Descriptor{
		ID: 7, Epoch: 10, Range: keyspace.Range{Start: "a", End: "m"}, Replicas: []keyspace.Replica{{Node: 1}, {Node: 2}, {Node: 3}},
	}}
	for name, test := range map[string]struct {
		step placement.Step
		want []string
	}{
		"add":             {placement.Step{Action: placement.AddReplica, To: 4}, []string{afterLearner, afterPromote}},
		"remove":          {placement.Step{Action: placement.RemoveReplica, From: 3}, []string{afterRemove}},
		"move a follower": {placement.Step{Action: placement.MoveReplica, From: 3, To: 4}, []string{afterLearner, afterPromote, afterRemove}},
		"move the leader": {placement.Step{Action: placement.MoveReplica, From: 1, To: 4}, []string{afterLearner, afterPromote, afterLead, afterRemove}},
		"move and lead":   {placement.Step{Action: placement.MoveReplica, From: 3, To: 4, Lead: true}, []string{afterLearner, afterPromote, afterLead, afterRemove}},
		"lead":            {placement.Step{Action: placement.MoveLeader, From: 1, To: 2}, []string{afterLead}},
		"split in three":  {placement.Step{Action: placement.Split, SplitAt: []keyspace.Address{"c", "f"}}, []string{afterSplit, afterSplit}},
		"merge":           {placement.Step{Action: placement.Merge, Right: keyspace.Descriptor{ID: 8, Range: keyspace.Range{Start: "m", End: "z"}}}, []string{afterMerge}},
	} {
		step, now := test.step, begin
		step.Partition, step.Epoch, step.Range = now.ID, now.Epoch, now.Range
		for _, want := range test.want {
			overtaken := now
			overtaken.Epoch++
			if _, err := nextStage(step, overtaken, version.First); !errors.Is(err, errOvertaken) {
				t.Errorf("%s: before %s, a change by another gives error %v", name, want, err)
			}
			next, err := nextStage(step, now, version.First)
			if err != nil || next == nil || next.after != want {
				t.Fatalf("%s: the next stage is %+v (error: %v); want that before %s", name, next, err, want)
			}
			now = applyChange(now, next.request)
		}
		now.Epoch += 5 // what happens later does not undo a step
		if next, err := nextStage(step, now, version.First); next != nil || err != nil {
			t.Errorf("%s: at the end, the next stage is %+v (error: %v)", name, next, err)
		}
	}
}

func TestASplitIsNotMistakenForAnotherOne(t *testing.T) {
	step := placement.Step{Action: placement.Split, Partition: 7, Epoch: 10, SplitAt: []keyspace.Address{"c", "f"}}
	for _, end := range []keyspace.Address{"b", "d", "g"} {
		now := keyspace.Route{Descriptor: keyspace.Descriptor{ID: 7, Epoch: 11, Range: keyspace.Range{Start: "a", End: end}}}
		if next, err := nextStage(step, now, version.First); !errors.Is(err, errOvertaken) {
			t.Errorf("after a cut at %q, the next stage is %+v (error: %v)", end, next, err)
		}
	}
}
