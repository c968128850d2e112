package keyspace

import (
	"slices"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type (
	// ClusterID is chosen at random when a cluster is founded.
	ClusterID string
	// NodeID counts from 1 and is never reused.
	NodeID uint64
	// PartitionID is never reused.
	PartitionID uint64
	// ReplicaID tells apart the replicas that one node has had of one partition.
	// A later one has a higher id.
	ReplicaID uint64
	// Epoch rises with every change to a descriptor. For any one address, the
	// epoch of its owner never falls, whatever splits and merges.
	Epoch uint64
	// Term is a raft term.
	Term uint64
	// Index is a position in a raft log.
	Index uint64
)

// The partitions that a cluster is founded with.
const (
	SystemPartition PartitionID = 1
	FirstPartition  PartitionID = 2
)

// Replica is one member of a partition.
type Replica struct {
	Node    NodeID
	ID      ReplicaID
	Learner bool
}

// Descriptor says what a partition owns and where it lives. Copies share
// its slices, so they are replaced and never changed in place.
type Descriptor struct {
	ID       PartitionID
	Range    Range
	Epoch    Epoch
	Replicas []Replica
	// Spans are the bucketed ones that overlap the range.
	Spans Spans
}

// On returns the partition's replica on a node.
func (d Descriptor) On(node NodeID) (Replica, bool) {
	return slicex.Find(d.Replicas, func(r Replica) bool { return r.Node == node })
}

// Voters returns the nodes that have a vote, in order.
func (d Descriptor) Voters() []NodeID {
	nodes := make([]NodeID, 0, len(d.Replicas))
	for _, r := range d.Replicas {
		if !r.Learner {
			nodes = append(nodes, r.Node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// Quorum returns the size of a majority of the voters.
func (d Descriptor) Quorum() int {
	voters := slicex.Count(d.Replicas, func(r Replica) bool { return !r.Learner })
	return voters/2 + 1
}

// Proto returns the descriptor as it is sent and stored.
func (d Descriptor) Proto() *pb.Descriptor {
	p := &pb.Descriptor{Id: uint64(d.ID), Start: []byte(d.Range.Start), End: []byte(d.Range.End), Epoch: uint64(d.Epoch)}
	for _, r := range d.Replicas {
		p.Replicas = append(p.Replicas, &pb.Replica{Node: uint64(r.Node), Id: uint64(r.ID), Learner: r.Learner})
	}
	for _, s := range d.Spans {
		p.Spans = append(p.Spans, &pb.Span{
			Start: []byte(s.Start), End: []byte(s.End), Lanes: uint32(s.Lanes), ShardBy: []byte(s.ShardBy), VersionFloor: s.VersionFloor,
		})
	}
	return p
}

// DescriptorFrom is the inverse of Descriptor.Proto.
func DescriptorFrom(p *pb.Descriptor) Descriptor {
	d := Descriptor{
		ID:    PartitionID(p.GetId()),
		Range: Range{Start: Address(p.GetStart()), End: Address(p.GetEnd())},
		Epoch: Epoch(p.GetEpoch()),
	}
	for _, r := range p.GetReplicas() {
		d.Replicas = append(d.Replicas, Replica{Node: NodeID(r.GetNode()), ID: ReplicaID(r.GetId()), Learner: r.GetLearner()})
	}
	for _, s := range p.GetSpans() {
		d.Spans = append(d.Spans, Span{
			Range: Range{Start: Address(s.GetStart()), End: Address(s.GetEnd())},
			Lanes: min(max(int(s.GetLanes()), 1), MaxLanes), ShardBy: string(s.GetShardBy()), VersionFloor: s.GetVersionFloor(),
		})
	}
	return d
}

// Route is a descriptor with its leader as last known, which is 0 if none is.
type Route struct {
	Descriptor
	Leader NodeID
	Term   Term
}

// Proto returns the route as it is sent.
func (r Route) Proto() *pb.Route {
	return &pb.Route{Partition: r.Descriptor.Proto(), Leader: uint64(r.Leader), Term: uint64(r.Term)}
}

// RouteFrom is the inverse of Route.Proto.
func RouteFrom(p *pb.Route) Route {
	return Route{Descriptor: DescriptorFrom(p.GetPartition()), Leader: NodeID(p.GetLeader()), Term: Term(p.GetTerm())}
}
