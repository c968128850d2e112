package recovery

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var planTime = time.Unix(1_800_000_000, 0)

// forAnyLoss checks the plans for random histories, each with a random choice of survivors.
func forAnyLoss(t *testing.T, check func(t *rapid.T, h *history, surveys Surveys, plan *peerpb.RebuildPlan)) {
	rapid.Check(t, func(t *rapid.T) {
		h, surveys := drawHistory(t), Surveys{}
		for _, node := range rapid.SliceOfNDistinct(rapid.SampledFrom(h.nodes), 1, len(h.nodes), rapid.ID).Draw(t, "survivors") {
			surveys[node] = h.survey(node)
		}
		check(t, h, surveys, makePlan(surveys, &peerpb.Halt{Incarnation: 1}, planTime))
	})
}

func retired(plan *peerpb.RebuildPlan, node keyspace.NodeID, r keyspace.Range) bool {
	return slices.ContainsFunc(plan.Retired, func(gone *peerpb.RetiredRange) bool {
		return gone.Node == uint64(node) && metastore.RangeOf(gone.Range).Overlaps(r)
	})
}

func TestAPlanCoversTheKeySpaceOnce(t *testing.T) {
	forAnyLoss(t, func(t *rapid.T, h *history, surveys Surveys, plan *peerpb.RebuildPlan) {
		l, rebuilt := newLayout(surveys), slicex.Map(plan.Partitions, keyspace.DescriptorFrom)
		all := slices.Concat(rebuilt, slicex.Map(l.kept, func(route keyspace.Route) keyspace.Descriptor { return route.Descriptor }))
		slices.SortFunc(all, func(a, b keyspace.Descriptor) int { return cmp.Compare(a.Range.Start, b.Range.Start) })
		next, ids := everything.Start, map[keyspace.PartitionID]bool{}
		for _, d := range all {
			if d.Range.Start != next || d.Range.Empty() || ids[d.ID] {
				t.Fatalf("partition %d has %s, after one that ends at %s", d.ID, d.Range, next)
			}
			next, ids[d.ID] = d.Range.End, true
		}
		if next != everything.End || rebuilt[0].ID != keyspace.SystemPartition || rebuilt[0].Range != keyspace.SystemRange {
			t.Fatalf("the partitions are %v", all)
		}
		for _, d := range rebuilt {
			for _, r := range l.replicas {
				if r.Range.Overlaps(d.Range) && !retired(plan, r.node, r.Range) {
					t.Fatalf("node %d goes on with partition %d, which overlaps %d", r.node, r.ID, d.ID)
				}
			}
			for _, p := range h.partitions { // those that only the lost nodes have seen, too
				if p.Epoch >= d.Epoch || d.ID != keyspace.SystemPartition && d.ID <= h.lastID {
					t.Fatalf("%+v does not come after %+v", d, p)
				}
			}
		}
		if again := makePlan(surveys, &peerpb.Halt{Incarnation: 1}, planTime); !proto.Equal(plan, again) {
			t.Fatalf("the same surveys gave\n%v and\n%v", plan, again)
		}
	})
}

func TestAKeptPartitionIsCurrentAndCanWork(t *testing.T) {
	forAnyLoss(t, func(t *rapid.T, h *history, surveys Surveys, plan *peerpb.RebuildPlan) {
		l := newLayout(surveys)
		for _, kept := range l.kept {
			p, found := slicex.Find(h.partitions, func(p modelPartition) bool { return p.ID == kept.ID })
			if !found || p.Epoch != kept.Epoch {
				t.Fatalf("%+v is kept, and has become %+v", kept, p)
			}
			voters := slicex.Count(p.Voters(), func(node keyspace.NodeID) bool { return surveys[node] != nil })
			if voters < p.Quorum() || slices.ContainsFunc(l.groups[p.ID], func(r *replica) bool {
				return slices.Contains(p.Replicas, r.member()) && retired(plan, r.node, r.Range)
			}) {
				t.Fatalf("%+v is kept without a majority, or loses a member", p)
			}
			if !p.merging.Empty() && l.isRebuilt(p.merging.Start) || p.frozen && l.kept.Find(keyspace.Position{Address: p.Range.Start, Before: true}) == nil {
				t.Fatalf("%+v is kept in a merge with a partition that is rebuilt", p)
			}
		}
	})
}

func TestEachKeyGoesOnFromItsMostRecentCopyAndAnyLossIsAnnounced(t *testing.T) {
	forAnyLoss(t, func(t *rapid.T, h *history, surveys Surveys, plan *peerpb.RebuildPlan) {
		for key := range modelKeys {
			address, best := at(modelKeys[key:key+1]), -1
			writesOn := func(node keyspace.NodeID) int {
				if !slices.ContainsFunc(surveys[node].Copies, func(c *peerpb.ReplicaCopy) bool { return keyspace.DescriptorFrom(c.Partition).Range.Contains(address) }) {
					return -1
				}
				return h.seenBy(node).writes[key]
			}
			for node := range surveys {
				best = max(best, writesOn(node))
			}
			p, rebuilt := slicex.Find(plan.Summary.Rebuilt, func(p *pb.RebuiltPartition) bool {
				return string(p.Start) <= string(address) && string(address) < string(p.End)
			})
			switch {
			case rebuilt && writesOn(keyspace.NodeID(p.Node)) != best:
				t.Fatalf("%s goes on from node %d, though another has %d writes", address, p.Node, best)
			case best < h.writes[key] && p.GetLoss() <= pb.RebuiltPartition_LOSS_NONE, (best < 0) != (p.GetLoss() == pb.RebuiltPartition_LOSS_EVERYTHING):
				t.Fatalf("%s keeps %d of %d writes, and the plan says %v", address, best, h.writes[key], p)
			}
		}
	})
}

// twoHalves returns node 1 and 2's surveys. The partition below m has lost its majority, and the other has not.
func twoHalves() (surveys Surveys, lost, kept *peerpb.ReplicaCopy) {
	held := func(id keyspace.PartitionID, r keyspace.Range, nodes ...keyspace.NodeID) *peerpb.ReplicaCopy {
		d := keyspace.Descriptor{ID: id, Range: r, Epoch: 2, Replicas: slicex.Map(nodes, func(node keyspace.NodeID) keyspace.Replica { return keyspace.Replica{Node: node, ID: 1} })}
		return &peerpb.ReplicaCopy{Partition: d.Proto(), Replica: 1, Members: d.Proto().Replicas}
	}
	state := &peerpb.ClusterState{LastNode: 5, ActiveVersion: 2, Members: []*peerpb.Member{{Id: 1}, {Id: 2}, {Id: 3}, {Id: 4}}}
	lost, kept = held(2, keyspace.Range{Start: keyspace.UserRange.Start, End: at("m")}, 1, 3, 4), held(3, keyspace.Range{Start: at("m"), End: keyspace.UserRange.End}, 1, 2, 3)
	return Surveys{1: {State: state, Copies: []*peerpb.ReplicaCopy{lost, kept}}, 2: {State: state, Copies: []*peerpb.ReplicaCopy{proto.CloneOf(kept)}}}, lost, kept
}

// Node 2's log may hold the split, so retiring its replica would leave a tombstone for a voter of the upper half.
func TestAPartitionIsRebuiltIfAMemberIsStillPartOfARetiredReplica(t *testing.T) {
	surveys, lost, kept := twoHalves()
	parent := proto.CloneOf(kept)
	parent.Partition.Id, parent.Partition.Start, parent.Partition.Epoch = lost.Partition.Id, lost.Partition.Start, 1
	lost.LastIndex, surveys[2].Copies = 20, []*peerpb.ReplicaCopy{parent}
	plan := makePlan(surveys, &peerpb.Halt{Incarnation: 1}, planTime).Summary
	if upper := plan.Rebuilt[len(plan.Rebuilt)-1]; plan.Kept != 0 || upper.Source != kept.Partition.Id || upper.Node != 1 || upper.Loss != pb.RebuiltPartition_LOSS_NONE {
		t.Errorf("the plan is %v", plan)
	}
}

func TestAMergeAtTheEndOfALogCountsUnlessTheNeighbourHasThawed(t *testing.T) {
	for epoch, wantNode := range map[uint64]uint64{2: 1, 3: 2} { // the neighbour was frozen at epoch 2
		surveys, left, right := twoHalves()
		left.Merging, left.AbsorbedEpoch = &peerpb.Span{Start: right.Partition.Start, End: right.Partition.End}, 2
		left.Partition.End, left.Partition.Epoch = right.Partition.End, 9
		right.Partition.Epoch, right.Frozen = epoch, epoch == 2
		surveys[1].Copies, surveys[2].Copies = []*peerpb.ReplicaCopy{left}, []*peerpb.ReplicaCopy{right}
		rebuilt := makePlan(surveys, &peerpb.Halt{Incarnation: 1}, planTime).Summary.Rebuilt
		if upper := rebuilt[len(rebuilt)-1]; upper.Node != wantNode {
			t.Errorf("with the neighbour at epoch %d, its range goes on as %v", epoch, upper)
		}
	}
}

func TestEachAttemptJumpsPastTheOneBefore(t *testing.T) {
	for _, known := range []uint64{0, 3e15} {
		surveys, lost, _ := twoHalves()
		lost.Version, lost.LastTerm, surveys[1].Incarnation = known, known, 1
		first, second := makePlan(surveys, &peerpb.Halt{Incarnation: 2}, planTime), makePlan(surveys, &peerpb.Halt{Incarnation: 3}, planTime)
		if second.Version < first.Version+versionGap || second.Term < first.Term+countStride {
			t.Errorf("version %d and term %d follow %d and %d", second.Version, second.Term, first.Version, first.Term)
		}
	}
}

func TestWhichTransactionsAreInDoubt(t *testing.T) {
	for name, test := range map[string]struct {
		decider, intent          string
		held, committed, inDoubt bool
	}{
		"the decision may be lost":             {decider: "a", intent: "x", held: true, inDoubt: true},
		"the resolution may be lost":           {decider: "x", intent: "a", held: true, inDoubt: true},
		"the intent may be lost":               {decider: "x", intent: "a", committed: true, inDoubt: true},
		"the decision and the intent are here": {decider: "x", intent: "a", held: true, committed: true},
		"a kept partition may have aborted it": {decider: "a", intent: "x", committed: true, inDoubt: true},
		"a kept partition has resolved it":     {decider: "y", intent: "x", committed: true},
		"only kept partitions take part":       {decider: "x", intent: "y", held: true},
	} {
		surveys, lost, kept := twoHalves()
		holder := func(key string) *peerpb.ReplicaCopy {
			return map[bool]*peerpb.ReplicaCopy{true: lost, false: kept}[key < "m"]
		}
		decider, intent := []byte(at(test.decider)), []byte(at(test.intent))
		if test.held {
			holder(test.intent).Intents = []*peerpb.HeldIntent{{Attempt: 7, Decider: decider, Address: intent}}
		}
		if test.committed {
			holder(test.decider).Decisions = []*peerpb.HeldDecision{{Attempt: 7, Decider: decider, Committed: true, Intents: [][]byte{intent}}}
		}
		listed := makePlan(surveys, &peerpb.Halt{Incarnation: 1}, planTime).Summary.Transactions
		want := &pb.TransactionInDoubt{Addresses: [][]byte{decider, intent}, Committed: test.committed}
		if (len(listed) == 1) != test.inDoubt || test.inDoubt && !proto.Equal(listed[0], want) {
			t.Errorf("%s: the plan lists %v", name, listed)
		}
	}
}

func TestCountsJumpEvenIfTheirRecordsAreLost(t *testing.T) {
	surveys, lost, _ := twoHalves()
	lost.Version = 3e15 // as after a restore
	first := makePlan(surveys, &peerpb.Halt{Incarnation: 1, Lost: []uint64{3, 4}}, planTime)
	if first.State.LastNode != 1000 || first.LastPartition != 1_000_001 || first.LastEvent != 1e9 || first.Term != 1e9 || first.Version != 3e15+1e12 {
		t.Errorf("the first plan is %v", first)
	}
	if member := metastore.Member(first.State, 3); !member.Dead || !member.Removing || !metastore.Removed(first.State, 4) || metastore.Member(first.State, 2).Dead {
		t.Errorf("the state is %v", first.State)
	}
	// Only a node that holds nothing survives the next loss.
	second := makePlan(Surveys{2: {Incarnation: 1, State: first.State}}, &peerpb.Halt{Incarnation: 2, Lost: []uint64{1}}, planTime)
	if second.State.LastNode != 2000 || second.LastPartition != 2_000_001 || second.LastEvent != 2e9 || second.Term != 2e9 || second.Partitions[1].Epoch != 2e9 ||
		!slices.Equal(second.State.LostNodes, []uint64{1, 3, 4}) {
		t.Errorf("the second plan is %v", second)
	}
}

func TestASpanThatOnlyOthersHaveSeenIsKeptWithItsSaltedCounters(t *testing.T) {
	surveys, _, kept := twoHalves()
	span := keyspace.Span{Range: keyspace.Range{Start: at("c"), End: at("d")}, Lanes: 4}
	surveys[2].Known = []*pb.Descriptor{keyspace.Descriptor{ID: 2, Epoch: 3, Spans: keyspace.Spans{span}}.Proto()}
	stripe := func(key string, lane keyspace.Lane, generation uint64) *peerpb.SaltRecord {
		return &peerpb.SaltRecord{Address: []byte(keyspace.Encode("t", keyspace.FirstStripe+lane, []byte(key))), Generation: generation}
	}
	// The homes of c1 and x are in the kept partition, which knows of their stripes.
	kept.Stripes = []*peerpb.SaltRecord{stripe("a", 0, 9), stripe("c1", 0, 9), stripe("x", 0, 9), stripe("a", 2, 9), stripe("a", 5, 4)}
	plan := makePlan(surveys, &peerpb.Halt{Incarnation: 1}, planTime)
	if spans := keyspace.DescriptorFrom(plan.Partitions[1]).Spans; !slices.Equal(spans, keyspace.Spans{span}) {
		t.Errorf("the spans are %v", spans)
	}
	if len(plan.Salts) != 1 || !proto.Equal(plan.Salts[0], &peerpb.SaltRecord{Address: []byte(at("a")), Generation: 9, Stripes: 3}) {
		t.Errorf("the salts are %v", plan.Salts)
	}
}

func TestWhatARollCallRefuses(t *testing.T) {
	for _, test := range []struct {
		code   codes.Code
		text   string
		change func(*rollCall)
	}{
		{codes.OK, "", func(*rollCall) {}},
		{codes.OK, "", func(c *rollCall) { c.named = append(c.named, 5) }}, // it was removed
		{codes.NotFound, "no node 6", func(c *rollCall) { c.named = append(c.named, 6) }},
		{codes.FailedPrecondition, "node 3 is still running", func(c *rollCall) { c.answering[3] = true }},
		{codes.FailedPrecondition, "node 4 is still running", func(c *rollCall) { c.surveys[2].LivePeers = []*peerpb.PeerAddress{{Node: 4}} }},
		{codes.FailedPrecondition, "give --lost 3,4", func(c *rollCall) { c.named = c.named[:1] }},
		{codes.FailedPrecondition, "give --lost 3,4,9", func(c *rollCall) { c.surveys[1].Copies[0].Members = []*pb.Replica{{Node: 9}} }},
		{codes.Unavailable, "no answer from node 2", func(c *rollCall) {
			c.answering[2], c.surveys[1].Record = false, &peerpb.RecoveryRecord{Halt: &peerpb.Halt{Incarnation: 1}}
		}},
		{codes.FailedPrecondition, "cannot recover", func(c *rollCall) { c.outdated[2] = true }},
		{codes.FailedPrecondition, "old copy", func(c *rollCall) { c.surveys[2].Quarantine = "it is an old copy" }},
		{codes.FailedPrecondition, "no longer a member", func(c *rollCall) { c.self = 5 }},
	} {
		surveys, _, _ := twoHalves()
		call := &rollCall{self: 1, named: []keyspace.NodeID{3, 4}, surveys: surveys, answering: map[keyspace.NodeID]bool{1: true, 2: true}, outdated: map[keyspace.NodeID]bool{}}
		test.change(call)
		if err := call.check(); status.Code(err) != test.code || !strings.Contains(status.Convert(err).Message(), test.text) {
			t.Errorf("got %v, want %s with %q", err, test.code, test.text)
		}
	}
}

func TestAttemptsShareAnIncarnationOnlyIfTheyNameTheSameNodes(t *testing.T) {
	surveys, _, _ := twoHalves()
	call := &rollCall{named: []keyspace.NodeID{3, 4}, surveys: surveys}
	surveys[1].Record = &peerpb.RecoveryRecord{Halt: call.halt()}
	same := call.halt().Incarnation
	call.named = []keyspace.NodeID{2, 3, 4}
	if other := call.halt().Incarnation; same != 1 || other != 2 {
		t.Errorf("the incarnations are %d and %d", same, other)
	}
}
