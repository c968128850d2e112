package model

import "time"

// countTime is how long a new leader may take to count its partition. It reports a size of 0 until it has.
const countTime = 30 * time.Second

// lastSize is the last size above 0 that was reported for a partition's present range.
type lastSize struct {
	bytes int64
	at    time.Time
}

func (s *lastSize) watch(now time.Time, reported int64) {
	if reported > 0 || now.Sub(s.at) > countTime {
		*s = lastSize{reported, now}
	}
}

// Bytes returns the partition's size. Unlike SizeBytes, it does not fall to 0 after a change of leader.
func (p *Partition) Bytes() int64 { return p.size.bytes }

// Bytes returns the size of the user partitions that have a voter on the node.
func (n *Node) Bytes() int64 { return n.bytes }
