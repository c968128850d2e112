package model

// These are the costs of a write, in reads. A follower does about two thirds of a leader's work.
const (
	leaderWriteCost   = 3
	followerWriteCost = 2
)

// Load is the heat that a partition's own nodes have to serve.
type Load struct{ Reads, Writes float64 }

// Sum returns the heat of reads and writes together.
func (l Load) Sum() float64 { return l.Reads + l.Writes }

func (l Load) times(f float64) Load { return Load{l.Reads * f, l.Writes * f} }

// Work is a node's load by each Measure. The planner keeps both measures even.
type Work [2]float64

// Measure is a way to count a node's load.
type Measure int

const (
	// Answered is the heat of the requests that the node answers.
	Answered Measure = iota
	// Spent weighs writes by their cost, and includes those that the node only replicates.
	Spent
)

// Plus returns the sum of two loads.
func (w Work) Plus(v Work) Work     { return Work{w[0] + v[0], w[1] + v[1]} }
func (w Work) times(f float64) Work { return Work{w[0] * f, w[1] * f} }

// Load returns the partition's smoothed load, without the reads of spread keys.
func (p *Partition) Load() Load { return p.load }

// WorkOn returns the work that the partition causes one of its voters.
func (p *Partition) WorkOn(voter *Node) Work { return p.workAs(voter == p.leader) }

// LeaderWork returns the work that the partition causes its leader.
func (p *Partition) LeaderWork() Work { return p.workAs(true) }

func (p *Partition) workAs(leader bool) Work {
	reads := 0.0
	switch {
	case p.spread:
		reads = p.load.Reads / float64(len(p.voters))
	case leader:
		reads = p.load.Reads
	}
	if leader {
		return Work{reads + p.load.Writes, reads + leaderWriteCost*p.load.Writes}
	}
	return Work{reads, reads + followerWriteCost*p.load.Writes}
}
