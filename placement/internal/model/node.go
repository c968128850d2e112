package model

import (
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

// Replicas leave a disk that is fuller than FullDisk, and only repairs add replicas to one that
// is fuller than TightDisk. The gap between the two keeps replicas from moving back.
const (
	FullDisk  = 0.90
	TightDisk = 0.80
)

// Node is a node as it will be once the running and planned steps have ended.
type Node struct {
	placement.Node
	*nodeHistory
	member            bool
	pool              *Pool
	partitions        []*Partition
	leaders, replicas int
	bytes             int64
	work              Work
	// steps counts the running and planned steps that involve the node, and copies those of them
	// that copy a replica. They will add incomingBytes to its disk.
	steps, copies int
	incomingBytes int64
}

type nodeHistory struct {
	pressure
	link
	// failedAt is when a step with the node as its target last failed.
	failedAt    time.Time
	disturbedAt time.Time
	starvedAt   time.Time
}

// IsMember is false for a node that was removed, and that only descriptors still name.
func (n *Node) IsMember() bool { return n.member }

// Pool returns the pool that the node belongs to.
func (n *Node) Pool() *Pool { return n.pool }

// Partitions returns the user partitions that had a voter on the node when the pass began.
func (n *Node) Partitions() []*Partition { return n.partitions }

// Leaders returns how many user partitions the node leads.
func (n *Node) Leaders() int { return n.leaders }

// Replicas returns how many user partitions have a voter on the node.
func (n *Node) Replicas() int { return n.replicas }

// Copies returns how many replicas the node is sending or receiving.
func (n *Node) Copies() int { return n.copies }

// Work returns the load that the node carries.
func (n *Node) Work() Work { return n.work }

// DisturbedAt returns when a step for load, or a merge, last involved the node.
func (n *Node) DisturbedAt() time.Time { return n.disturbedAt }

// StarvedAt returns when the node was last short of CPU.
func (n *Node) StarvedAt() time.Time { return n.starvedAt }

// MayLead reports whether the node may be made a leader.
func (n *Node) MayLead() bool { return n.IsUsable() && !n.slow }

// Fullness returns the fraction of the node's disk that would be in use if it took more bytes.
func (n *Node) Fullness(moreBytes int64) float64 {
	if n.DiskBytes == 0 {
		return 0
	}
	return 1 - (float64(n.FreeBytes)-float64(n.incomingBytes+moreBytes))/float64(n.DiskBytes)
}

// CanHold reports whether a replica fits on the node at all. A copy needs twice its size while
// it is being installed.
func (n *Node) CanHold(p *Partition) bool { return n.Fullness(2*p.Bytes()) < 1 }
