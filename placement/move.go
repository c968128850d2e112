package placement

// move hands a partition's lead, or a replica with whatever role it has, to another node.
type move struct {
	part     *part
	from, to *node
	copies   bool
	gain     float64
}

func (m move) step() Step {
	if m.copies {
		return m.part.moveReplica(m.from, m.to)
	}
	return m.part.moveLeader(m.to)
}

// shifted returns the work that changes nodes.
func (m move) shifted() work {
	if m.copies {
		return m.part.workOn(m.from)
	}
	return m.part.workAs(true).plus(m.part.workAs(false).times(-1))
}

func (p *part) moveLeader(to *node) Step {
	step := p.newStep(MoveLeader)
	step.From, step.To = p.leader.ID, to.ID
	return step
}

func (p *part) moveReplica(from, to *node) Step {
	step := p.newStep(MoveReplica)
	step.From, step.To, step.Lead = from.ID, to.ID, from == p.leader
	return step
}

// mixes reports whether a move takes a lead from a node that it suits to one that it does not.
func (m move) mixes() bool {
	return m.from == m.part.leader && m.part.suits(m.from) && !m.part.suits(m.to)
}
