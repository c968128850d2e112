package recovery

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const modelKeys = "abcdefgh"

func at(key string) keyspace.Address { return keyspace.Encode("t", 0, []byte(key)) }

// modelPartition is a partition at one moment of a history.
type modelPartition struct {
	keyspace.Descriptor
	index   uint64
	merging keyspace.Range
	frozen  bool
}

// moment is a whole cluster at one time. writes counts those of each key.
type moment struct {
	partitions []modelPartition
	writes     [len(modelKeys)]int
}

// history is a cluster whose nodes are cut off one by one, and keep what they had then. A partition
// changes only while the nodes that it needs are not cut off.
type history struct {
	moment
	nodes  []keyspace.NodeID
	cutOff map[keyspace.NodeID]moment
	lastID keyspace.PartitionID
}

func drawHistory(t *rapid.T) *history {
	h := &history{cutOff: map[keyspace.NodeID]moment{}, lastID: keyspace.FirstPartition}
	copies := rapid.SampledFrom([]int{3, 5}).Draw(t, "replicas")
	var replicas []keyspace.Replica
	for node := range keyspace.NodeID(copies + rapid.IntRange(0, 3).Draw(t, "spare nodes")) {
		if h.nodes = append(h.nodes, node+1); int(node) < copies {
			replicas = append(replicas, keyspace.Replica{Node: node + 1, ID: 1})
		}
	}
	h.partitions = []modelPartition{
		{Descriptor: keyspace.Descriptor{ID: keyspace.SystemPartition, Range: keyspace.SystemRange, Epoch: 1, Replicas: replicas}},
		{Descriptor: keyspace.Descriptor{ID: keyspace.FirstPartition, Range: keyspace.UserRange, Epoch: 1, Replicas: replicas}},
	}
	for range rapid.IntRange(0, 120).Draw(t, "steps") {
		h.partitions = slices.Clone(h.partitions)
		h.step(rapid.IntRange(0, 19).Draw(t, "step"), rapid.IntRange(0, len(modelKeys)-1).Draw(t, "key"), rapid.SampledFrom(h.nodes).Draw(t, "node"))
	}
	return h
}

func (h *history) reachable(d keyspace.Descriptor) (voters int) {
	for _, node := range d.Voters() {
		if _, cut := h.cutOff[node]; !cut {
			voters++
		}
	}
	return voters
}

func (h *history) commits(d keyspace.Descriptor) bool { return h.reachable(d) >= d.Quorum() }

func (h *history) step(kind, key int, node keyspace.NodeID) {
	address := at(modelKeys[key : key+1])
	i := slices.IndexFunc(h.partitions, func(p modelPartition) bool { return p.Range.Contains(address) })
	p := &h.partitions[i]
	_, isCut := h.cutOff[node]
	switch {
	case kind == 0 && !isCut:
		h.cutOff[node] = h.moment
		return
	case p.frozen || !h.commits(p.Descriptor):
		return
	case kind < 6:
		h.writes[key]++
	case !p.merging.Empty():
		h.endMerge(i, kind%3 > 0)
	case kind < 10 && address > p.Range.Start:
		h.lastID, p.Epoch = h.lastID+1, p.Epoch+1
		child := modelPartition{Descriptor: p.Descriptor}
		child.ID, child.Range.Start, p.Range.End = h.lastID, address, address
		h.partitions = slices.Insert(h.partitions, i+1, child)
	case kind < 14 && i+1 < len(h.partitions):
		if right := &h.partitions[i+1]; right.merging.Empty() && slices.Equal(p.Voters(), right.Voters()) && h.reachable(p.Descriptor) == len(p.Replicas) {
			p.merging, right.frozen, right.index = right.Range, true, right.index+1
		}
	case kind == 19:
		h.move(&h.partitions[0], node, key)
	default:
		h.move(p, node, key)
	}
	h.partitions[i].index++
}

func (h *history) endMerge(left int, commit bool) {
	p, right := &h.partitions[left], &h.partitions[left+1]
	if p.merging = (keyspace.Range{}); commit {
		p.Range.End, p.Epoch = right.Range.End, max(p.Epoch, right.Epoch)+1
		h.partitions = slices.Delete(h.partitions, left+1, left+2)
	} else {
		right.frozen, right.Epoch, right.index = false, right.Epoch+1, right.index+1
	}
}

// move adds a voter, or removes one if the partition is in the middle of a move.
func (h *history) move(p *modelPartition, to keyspace.NodeID, from int) {
	next := p.Descriptor
	_, isCut := h.cutOff[to]
	if _, member := p.On(to); len(p.Replicas)%2 == 0 {
		from %= len(p.Replicas)
		next.Replicas = slices.Delete(slices.Clone(p.Replicas), from, from+1)
	} else if !member && !isCut {
		next.Replicas = append(slices.Clip(p.Replicas), keyspace.Replica{Node: to, ID: keyspace.ReplicaID(p.Epoch + 1)})
	}
	if next.Epoch++; h.commits(p.Descriptor) && h.commits(next) {
		p.Descriptor, p.index = next, p.index+1
	}
}

func (h *history) seenBy(node keyspace.NodeID) moment {
	if then, cut := h.cutOff[node]; cut {
		return then
	}
	return h.moment
}

func (h *history) survey(node keyspace.NodeID) *peerpb.SurveyResponse {
	survey := &peerpb.SurveyResponse{State: &peerpb.ClusterState{LastNode: uint64(len(h.nodes))}}
	for _, p := range h.seenBy(node).partitions {
		if member, there := p.On(node); there {
			survey.Copies = append(survey.Copies, &peerpb.ReplicaCopy{
				Partition: p.Proto(), Replica: uint64(member.ID), Members: p.Proto().Replicas, LastTerm: 1, LastIndex: p.index, Merging: metastore.SpanOf(p.merging), Frozen: p.frozen,
			})
		}
	}
	return survey
}
