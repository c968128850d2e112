package model

import "github.com/heatsink-kv/heatsink/placement"

// Move is a possible transfer of a partition's leadership or, if Copies is set, a possible move of
// one of its replicas with whatever role that has. The zero Move stands for none.
type Move struct {
	Partition *Partition
	From, To  *Node
	Copies    bool
}

// LeaderMove returns the transfer of a partition's leadership to one of its voters.
func LeaderMove(p *Partition, to *Node) Move { return Move{p, p.leader, to, false} }

// ReplicaMove returns the move of a partition's replica from one node to another.
func ReplicaMove(p *Partition, from, to *Node) Move { return Move{p, from, to, true} }

// Step returns the step that makes the move.
func (m Move) Step() placement.Step {
	step := m.Partition.NewStep(placement.MoveLeader)
	step.From, step.To = m.From.ID, m.To.ID
	if m.Copies {
		step.Action, step.Lead = placement.MoveReplica, m.From == m.Partition.leader
	}
	return step
}

// Work returns the work that the move takes from one node to the other.
func (m Move) Work() Work {
	if m.Copies {
		return m.Partition.WorkOn(m.From)
	}
	return m.Partition.workAs(true).Plus(m.Partition.workAs(false).times(-1))
}

// IsAllowed reports whether a move that no repair calls for is safe. Leadership may go to a voter
// that is fit and up to date. A replica of a healthy partition may go to a node of its pool that
// has room, if that leaves the partition spread as evenly over zones.
func (m Move) IsAllowed() bool {
	p, from, to := m.Partition, m.From, m.To
	if !m.Copies {
		return to != from && to.MayLead() && p.IsCurrent(to)
	}
	if !to.IsUsable() || to.pool != p.pool || p.IsOn(to) || from == p.leader && !to.MayLead() {
		return false
	}
	// Nodes that share a disk are equally full, and a move between them is harmless.
	roomy := to.Fullness(p.Bytes()) < max(TightDisk, min(from.Fullness(0)+0.01, 1))
	return roomy && to.CanHold(p) && p.InZone(to.Zone, from) <= p.InZone(from.Zone, from) && p.IsHealthy()
}
