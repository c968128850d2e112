package goal

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// scatterer plans, for one pass, the moves that give every node an equal number of the replicas and
// of the leaders of some equally loaded lanes.
type scatterer struct {
	c     *model.Cluster
	plan  *model.Plan
	lanes busyLanes
	// partitions holds the lanes, and is not empty.
	partitions []*model.Partition
}

// newScatterer returns nil if the directory has a gap among the lanes.
func newScatterer(c *model.Cluster, plan *model.Plan, lanes busyLanes, edges []keyspace.Address) *scatterer {
	s := &scatterer{c: c, plan: plan, lanes: lanes}
	for _, edge := range edges[:len(edges)-1] {
		p := c.Owner(edge)
		if p == nil {
			return nil
		}
		if !slices.Contains(s.partitions, p) {
			s.partitions = append(s.partitions, p)
		}
	}
	return s
}

func (s *scatterer) replicas(n *model.Node) int {
	return slicex.Count(s.partitions, func(p *model.Partition) bool { return p.IsOn(n) })
}

func (s *scatterer) leaders(n *model.Node) int {
	return slicex.Count(s.partitions, func(p *model.Partition) bool { return p.Leader() == n })
}

// isStuck reports whether a node has long been overloaded while it leads more than its share of the
// lanes. Moves for load can get stuck there, because each lane is too heavy to move alone. A hot key
// rules this out, since that is a good reason for its node to lead fewer lanes than the others.
func (s *scatterer) isStuck() bool {
	if slices.ContainsFunc(s.c.Load.Keys, func(k hotspot.KeyLoad) bool {
		return k.Diagnosis != "" && !s.c.IsSpread(k) && !s.c.Salt(k.Address).IsStriped()
	}) {
		return false
	}
	nodes := max(len(s.partitions[0].Pool().Usable()), 1)
	return slices.ContainsFunc(s.partitions, func(p *model.Partition) bool {
		n := p.Leader()
		return n != nil && n.IsOverloaded() && isCalm(s.c, n) && s.leaders(n) > (len(s.partitions)+nodes-1)/nodes
	})
}

// scatter starts the moves that it can, and reports whether scattering is still under way.
func (s *scatterer) scatter() (underWay bool) {
	// Replicas go first, because a follower costs about two thirds as much as a leader.
	waiting := s.lanes.allow(s.c, placement.MoveReplica) && s.scatterReplicas()
	waiting = s.lanes.allow(s.c, placement.MoveLeader) && s.scatterLeaders() || waiting
	if underWay = waiting || slices.ContainsFunc(s.partitions, func(p *model.Partition) bool { return !p.IsFree() || !p.IsHealthy() }); underWay {
		for _, p := range s.partitions {
			s.plan.Freeze(p)
		}
	}
	return underWay
}

// byShare returns the usable nodes, from the one with the smallest share of the lanes to the one with
// the largest. Among equals, the node with less other work comes first.
func (s *scatterer) byShare(share func(*model.Node) int) []*model.Node {
	s.plan.CountSearch()
	shares, ofLanes := map[*model.Node]int{}, map[*model.Node]float64{}
	for _, p := range s.partitions {
		for _, n := range p.Voters() {
			shares[n], ofLanes[n] = share(n), ofLanes[n]+p.WorkOn(n)[model.Spent]
		}
	}
	nodes := slices.Clone(s.partitions[0].Pool().Usable())
	slices.SortStableFunc(nodes, func(a, b *model.Node) int {
		return cmp.Or(cmp.Compare(shares[a], shares[b]), cmp.Compare(a.Work()[model.Spent]-ofLanes[a], b.Work()[model.Spent]-ofLanes[b]))
	})
	return nodes
}

// scatterReplicas starts the moves that it can, and reports whether others have to wait.
func (s *scatterer) scatterReplicas() (waiting bool) {
	for s.plan.CanSearch() {
		m, blocked := s.nextReplicaMove()
		if m.Partition == nil {
			return blocked
		}
		step := m.Step()
		step.Diagnosis = s.lanes.diagnosis
		// If leadership goes along, that saves a step and frees the old leader from sending every copy.
		step.Lead = step.Lead || m.To.MayLead() && s.lanes.allow(s.c, placement.MoveLeader) && s.leaders(m.Partition.Leader()) > s.leaders(m.To)+1
		s.plan.Start(m.Partition, step, reason.ScatterReplica{
			Lanes: s.lanes.load, Partition: m.Partition.ID, From: m.From.ID, To: m.To.ID, Most: s.replicas(m.From), Fewest: s.replicas(m.To),
		})
	}
	return true
}

// nextReplicaMove returns a move that can start now or, if there is none, whether one could start later.
func (s *scatterer) nextReplicaMove() (next model.Move, blocked bool) {
	nodes := s.byShare(s.replicas)
	for _, from := range slices.Backward(nodes) {
		held := s.replicas(from)
		for _, to := range nodes {
			if held-s.replicas(to) < 2 {
				break
			}
			for _, p := range s.partitions {
				m := model.ReplicaMove(p, from, to)
				if !p.IsFree() || !p.IsOn(from) || s.c.IsPinned(p) || !m.IsAllowed() {
					continue
				}
				switch {
				case !s.plan.CanStart(m):
					blocked = true
				case p.Leader() != from || s.leaders(from) > s.leaders(to)+1:
					return m, false
				default: // The leadership would go along, and take another step to bring back.
					next = m
				}
			}
		}
	}
	return next, blocked
}

// scatterLeaders starts the transfers that it can, and reports whether others have to wait.
func (s *scatterer) scatterLeaders() (waiting bool) {
	search := chainSearch{
		partitions: func(*model.Node) []*model.Partition { return s.partitions }, leaders: s.leaders,
		isUneven: func(more, fewer int) bool { return more-fewer >= 2 },
		mayMove:  func(m model.Move) bool { return !s.c.IsPinned(m.Partition) && m.To.Pool() == m.Partition.Pool() },
		maxNodes: len(s.c.Nodes()), lanes: s.lanes.load, diagnosis: s.lanes.diagnosis,
	}
	for s.plan.CanSearch() {
		chain := s.nextLeaderChain(search)
		if chain == nil {
			return false
		}
		if !search.start(s.plan, chain) {
			return true
		}
	}
	return true
}

// nextLeaderChain returns a chain from the node with the most leaders that has one to give, or nil.
func (s *scatterer) nextLeaderChain(search chainSearch) []model.Move {
	for _, from := range slices.Backward(s.byShare(s.leaders)) {
		if s.leaders(from) < 2 {
			break
		}
		if chain := search.shortest(s.plan, from); chain != nil {
			return chain
		}
	}
	return nil
}
