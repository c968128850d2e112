package reason

import (
	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Sequence describes new keys that keep rising or falling.
type Sequence struct {
	Prefix  keyspace.Address
	Falling bool
	Traffic hotspot.Traffic
	Share   Share
}

func (r Sequence) template() string {
	if r.Falling {
		return "New keys under {Prefix} keep falling, with {Traffic}, {Share} of all operations."
	}
	return "New keys under {Prefix} keep rising, with {Traffic}, {Share} of all operations."
}

// HotSequence is why a sequence is bucketed or, if Refusal is set, why it is not.
type HotSequence struct {
	Sequence  Sequence
	Partition keyspace.PartitionID
	Lanes     int
	Refusal   Reason
}

func (r HotSequence) template() string {
	if r.Refusal != nil {
		return "{Sequence} They are not bucketed, because {Refusal}. One leader applies them, many at a time."
	}
	return "{Sequence} Each lands in partition {Partition} wherever that is split, so the empty range ahead of them is hashed over {Lanes} lanes, which scans merge. Older keys stay where they are."
}

// OutOfSpans is a clause on a tenant that may have no more bucketed spans.
type OutOfSpans struct{ Spans Count }

func (OutOfSpans) template() string {
	return "the tenant has {Spans} bucketed spans already, which is the limit"
}

// Lanes says what a tenant's busy lanes take: the Adds to Counter, the sequence under Prefix or, if
// both are empty, other load. It is a sentence without its full stop.
type Lanes struct {
	Tenant          keyspace.Tenant
	Count           int
	Counter, Prefix keyspace.Address
	Heat            hotspot.Heat
}

func (r Lanes) template() string {
	switch {
	case r.Counter != "":
		return "The {Count} stripes of tenant {Tenant} take the Adds to counter {Counter}"
	case r.Prefix != "":
		return "The {Count} lanes of tenant {Tenant} are for the new keys under {Prefix}"
	}
	return "The {Count} lanes of tenant {Tenant} share {Heat} operations a second"
}

// SplitLanes is why a partition is split at the edges of lanes.
type SplitLanes struct {
	Lanes     Lanes
	Partition keyspace.PartitionID
	Pieces    int
}

func (SplitLanes) template() string {
	return "{Lanes}, and lie side by side in partition {Partition}. Splitting it at their edges, into {Pieces} pieces, so that other nodes can take them."
}

// ScatterReplica is why a replica of busy lanes moves to a node that holds fewer of them.
type ScatterReplica struct {
	Lanes        Lanes
	Partition    keyspace.PartitionID
	From, To     keyspace.NodeID
	Most, Fewest int
}

func (ScatterReplica) template() string {
	return "{Lanes}. Node {From} holds {Most} of their replicas and node {To} holds {Fewest}. Moving the replica of partition {Partition} to even them out."
}
