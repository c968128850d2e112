package reason

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// These are notes on a partition that needs a repair.
const (
	WaitingForCopies Fixed = "It needs a new replica, and waits for other copies to finish."
	NoDiskSpace      Fixed = "It needs a new replica, but no node has the disk space."
)

// Node names a node, with its zone if it has one.
type Node struct {
	ID   keyspace.NodeID
	Zone Zone
}

func (n Node) template() string {
	if n.Zone == "" {
		return "node {ID}"
	}
	return "node {ID} in zone {Zone}"
}

// UnderReplicated is why a replica is added or, if HasLearner is set, why the learner on To is promoted.
type UnderReplicated struct {
	Partition        keyspace.PartitionID
	Replicas, Wanted int
	Size             Bytes
	To               Node
	HasLearner       bool
}

func (r UnderReplicated) template() string {
	if r.HasLearner {
		return "Partition {Partition} has {Replicas} of its {Wanted} replicas on nodes that are staying, and a learner on {To}, left by a step that did not finish. Promoting it."
	}
	return "Partition {Partition} has {Replicas} of its {Wanted} replicas. Adding one ({Size}) on {To}."
}

// LeftoverLearner is why a learner is removed.
type LeftoverLearner struct {
	Partition keyspace.PartitionID
	Node      keyspace.NodeID
}

func (LeftoverLearner) template() string {
	return "Partition {Partition} has a learner on node {Node}, left by a step that did not finish. Removing it."
}

// OverReplicated is why the replica on From is removed or, if NewLeader is set, first gives up leadership.
type OverReplicated struct {
	Partition        keyspace.PartitionID
	Replicas, Wanted int
	From             Node
	NewLeader        keyspace.NodeID
}

func (r OverReplicated) template() string {
	if r.NewLeader != 0 {
		return "Partition {Partition} has {Replicas} replicas, and the one to go is its leader's on {From}. Transferring leadership to node {NewLeader} first."
	}
	return "Partition {Partition} has {Replicas} replicas and needs {Wanted}. Removing the one on {From}."
}

// DeadNode is why a dead node's replica is replaced.
type DeadNode struct {
	Node      keyspace.NodeID
	Partition keyspace.PartitionID
	Size      Bytes
	To        Node
}

func (DeadNode) template() string {
	return "Node {Node} has been down for longer than dead-after or was removed, which leaves partition {Partition} a replica short. Making a new one ({Size}) on {To}."
}

// RemovedNode is why a replica is removed with none to replace it.
type RemovedNode struct {
	Node      keyspace.NodeID
	Partition keyspace.PartitionID
	Remaining int
}

func (RemovedNode) template() string {
	return "Node {Node} is being removed, and no other node can take its replica of partition {Partition}. Going on with {Remaining} until one joins."
}

// NoSpareNode is a note on a partition whose replica on a dead or draining node has nowhere to go.
type NoSpareNode struct {
	Node     keyspace.NodeID
	Draining bool
}

func (r NoSpareNode) template() string {
	if r.Draining {
		return "Node {Node} is draining, but no other node can take its replica: add one."
	}
	return "Its replica on node {Node} is dead, and no other node can take it: add one."
}

// Draining is why leadership or, if Copies is set, a replica leaves a draining node.
type Draining struct {
	Node      keyspace.NodeID
	Partition keyspace.PartitionID
	Size      Bytes
	To        Node
	Copies    bool
}

func (r Draining) template() string {
	if r.Copies {
		return "Node {Node} is draining. Moving its replica of partition {Partition} ({Size}) to {To}."
	}
	return "Node {Node} is draining. Transferring leadership of partition {Partition} to {To}."
}

// SlowLinks is why leadership leaves a node that is slow to reach its peers.
type SlowLinks struct {
	Partition        keyspace.PartitionID
	From, To         keyspace.NodeID
	RoundTrip, Usual time.Duration
}

func (SlowLinks) template() string {
	return "Node {From}'s fastest link to a peer took {RoundTrip}, against {Usual} for most nodes, and every request to partition {Partition} waits for it. Transferring leadership to node {To}."
}

// SharedZone is why a replica moves to a zone that has fewer.
type SharedZone struct {
	Partition        keyspace.PartitionID
	Size             Bytes
	From, To         keyspace.NodeID
	FromZone, ToZone Zone
	// InFromZone and InToZone count the partition's replicas there.
	InFromZone, InToZone int
}

func (r SharedZone) template() string {
	if r.InToZone > 0 {
		return "Partition {Partition} has {InFromZone} replicas in zone {FromZone}, and only {InToZone} in zone {ToZone}. Moving the one on node {From} ({Size}) to node {To}."
	}
	return "Partition {Partition} has more than one replica in zone {FromZone}, and none in zone {ToZone}. Moving the one on node {From} ({Size}) to node {To}."
}
