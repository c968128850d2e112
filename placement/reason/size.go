package reason

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// TooLarge is why a partition is split by size.
type TooLarge struct {
	Partition   keyspace.PartitionID
	Size, Limit Bytes
	SplitKey    keyspace.Address
}

func (TooLarge) template() string {
	return "Partition {Partition} has grown to {Size}, past the limit of {Limit}. Splitting it in half by size, at {SplitKey}."
}

// NoMiddleKey is a note on a partition that is too large but cannot be split.
type NoMiddleKey struct{ Size Bytes }

func (NoMiddleKey) template() string {
	return "It holds {Size}, but no key is known that would halve it."
}

// DiskFull is why a replica leaves a disk that is nearly full.
type DiskFull struct {
	Partition        keyspace.PartitionID
	Size             Bytes
	From, To         keyspace.NodeID
	FromFull, ToFull Share
}

func (DiskFull) template() string {
	return "Node {From}'s disk is {FromFull} full. Moving its replica of partition {Partition} ({Size}) to node {To}, whose disk is {ToFull} full."
}

// UnevenReplicas is why a replica moves to a node that holds fewer.
type UnevenReplicas struct {
	Partition    keyspace.PartitionID
	Size         Bytes
	From, To     keyspace.NodeID
	Most, Fewest int
}

func (UnevenReplicas) template() string {
	return "Node {From} holds {Most} replicas and node {To} holds {Fewest}. Moving the replica of partition {Partition} ({Size}) to even them out."
}

// UnevenLeaders is why leadership goes from From to To. That may be one link in a chain of transfers,
// which leaves Giver with one leader fewer and Taker with one more.
type UnevenLeaders struct {
	// Lanes is nil unless only the partitions of some busy lanes are counted.
	Lanes                  Reason
	Partition              keyspace.PartitionID
	From, To, Giver, Taker keyspace.NodeID
	Most, Fewest           int
}

func (r UnevenLeaders) template() string {
	seen := "Node {Giver} leads {Most} partitions and node {Taker} leads {Fewest}."
	if r.Lanes != nil {
		seen = "{Lanes}. Node {Giver} leads {Most} of their partitions and node {Taker} leads {Fewest}."
	}
	const done = " Transferring leadership of partition {Partition} from node {From} to node {To}"
	if r.From != r.Giver || r.To != r.Taker {
		return seen + done + ", as one link in a chain of transfers from node {Giver} to node {Taker}."
	}
	return seen + done + " to even them out."
}

// Cooled is why two partitions are merged or, if Moved is set, why a replica of that one moves first.
type Cooled struct {
	Left, Right, Moved keyspace.PartitionID
	For                time.Duration
	Heat               Rate
	Size               Bytes
	From, To           keyspace.NodeID
}

func (r Cooled) template() string {
	const seen = "Partitions {Left} and {Right} have been cool for {For}: together they take {Heat} operations a second and hold {Size}."
	if r.Moved != 0 {
		return seen + " To merge they must be on the same nodes, so partition {Moved}'s replica moves from node {From} to node {To}."
	}
	return seen + " Merging them."
}

// UnevenBytes is why two nodes swap a large replica for a small one. Both moves have this reason.
type UnevenBytes struct {
	Fuller, Emptier      keyspace.NodeID
	Most, Least          Bytes
	Large, Small         keyspace.PartitionID
	LargeSize, SmallSize Bytes
}

func (UnevenBytes) template() string {
	return "Node {Fuller} holds {Most} and node {Emptier} holds {Least}. Swapping the first's replica of partition {Large} ({LargeSize}) for the second's of partition {Small} ({SmallSize})."
}
