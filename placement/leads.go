package placement

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// An isolated tenant with no nodes of its own has some shared nodes lead for it, and those
// lead for nobody else. An even load comes first: a node that is crowded by the leads that
// suit it passes them to any other.

const (
	// Tenants that need more than this part of the nodes are led by all. The few that were
	// left would have to hold a replica of every other partition.
	mostLeadNodes = 2.0 / 3
	// A tenant keeps as many nodes until its need is this far from calling for them.
	leadSlack = 0.25
)

// leadChoice is what is remembered of the nodes that lead for a tenant.
type leadChoice struct {
	leadNodes []keyspace.NodeID
	// wantedLeads is how many it should have, or 0 before it has been measured.
	wantedLeads int
	// unfitSince is when its need left that number.
	unfitSince time.Time
}

// suits reports whether a partition is meant to be led by a node. Busy lanes are dealt out
// over all nodes of their pool.
func (p *part) suits(n *node) bool {
	if n.pool != p.pool {
		return false
	}
	if p.tenant != nil && len(p.tenant.leadNodes) > 0 {
		return n.leadsFor == p.tenant
	}
	return n.leadsFor == nil || p.dealt || p.tenant != nil && p.tenant.wantedLeads > 0
}

// isCrowded reports whether a node would be too busy with only the leads that suit it.
func (c *pass) isCrowded(n *node) bool {
	return n.suited > n.pool.mean[answered]*(1+c.tolerance(n.pool))
}

// chooseLeadNodes runs before anything is planned that asks what suits a partition.
func (c *pass) chooseLeadNodes() {
	open := slices.DeleteFunc(slices.Clone(c.shared.usable), func(n *node) bool { return !n.mayLead() })
	room := int(mostLeadNodes * float64(len(open)))
	for _, t := range c.tenants {
		if t.pool != c.shared || !c.allowsFor(t, MoveLeader) {
			t.leadChoice = leadChoice{}
			continue
		}
		c.countLeadNodes(t, len(c.shared.usable))
		if t.wantedLeads > room || slices.ContainsFunc(t.parts, func(p *part) bool { return p.dealt }) {
			t.leadNodes = nil
			continue
		}
		var chosen []*node
		chosen, open = divideByZone(c.nearest(t, open), t.wantedLeads)
		for _, n := range chosen {
			n.leadsFor = t
		}
		t.leadNodes, room = idsOf(chosen), room-len(chosen)
	}
	for _, n := range c.nodes {
		n.suited = c.keyReads / float64(max(len(c.usable), 1))
	}
	for _, p := range c.parts {
		p.chargeLead(1)
	}
}

func (p *part) chargeLead(sign int) {
	if p.leader != nil && p.suits(p.leader) {
		p.leader.suited += float64(sign) * p.workAs(true)[answered]
	}
}

// countLeadNodes goes by a tenant's share of the load or, if it is large, of the data.
func (c *pass) countLeadNodes(t *tenant, nodes int) {
	if !t.measured {
		return
	}
	need := 0.0
	if c.isAboveFloor(t.work) {
		need = t.work[answered] / c.shared.total[answered] * float64(nodes)
	} else if t.wantedLeads > 0 && t.Pin == Automatic && c.since(t.warmAt) > 0 {
		return // the load may come back
	}
	if bytes := c.Stored.of(t.Tenant); bytes > c.policy.SplitBytes {
		need = max(need, float64(bytes)/float64(c.Stored.Bytes)*float64(nodes))
	}
	// The nodes may be a little fuller than the mean.
	need = max(need/(1+c.tolerance(c.shared)/2), 0.5)
	switch has := float64(t.wantedLeads); {
	case has > 0 && need > has-1-leadSlack && need <= has+leadSlack:
		t.unfitSince = time.Time{}
	case has > 0 && (t.unfitSince.IsZero() || c.since(t.unfitSince) < grantTime):
		t.unfitSince = cmp.Or(t.unfitSince, c.Now)
	default:
		t.wantedLeads, t.unfitSince = int(math.Ceil(need)), time.Time{}
	}
}

// partLeaders moves leads to nodes that they suit and that have room: with copies, by moving
// the leader's replica there.
func (c *pass) partLeaders(copies bool) {
	if !slices.ContainsFunc(c.tenants, func(t *tenant) bool { return len(t.leadNodes) > 0 }) {
		return
	}
	for _, p := range c.parts {
		if p.isSystem() || !p.isFree() || !p.settled || p.isAstray() || p.suits(p.leader) || c.isPinned(p) || p.moves >= maxMoves {
			continue
		}
		t := cmp.Or(p.leader.leadsFor, p.tenant)
		if p.tenant != nil && len(p.tenant.leadNodes) > 0 {
			t = p.tenant
		}
		if copies && (c.searches <= 0 || !c.allowsFor(t, MoveReplica) || !c.isCalm(p.leader)) {
			continue
		}
		m := c.suitedMove(p, copies)
		if m.to == nil {
			continue
		}
		step, what := m.step(), "Handing the lead of"
		if step.Diagnosis = t.diagnosis(); copies {
			what = "Moving the leader's replica of"
		}
		if c.start(p, step, "Tenant %s is isolated, and its leaders are kept on %s, apart from the other tenants'. %s partition %d (%s) from node %d to node %d.",
			t.Tenant, reason.NodeList(t.leadNodes), what, p.ID, c.traffic(p), m.from.ID, m.to.ID) {
			p.moves++
		}
	}
}

func (c *pass) suitedMove(p *part, copies bool) (best move) {
	targets := p.voters
	if copies {
		targets = p.pool.usable
		c.searches--
	}
	for _, to := range targets {
		m := move{part: p, from: p.leader, to: to, copies: copies}
		after := to.suited + p.workAs(true)[answered]
		fits := after <= max(p.pool.mean[answered]*(1+c.tolerance(p.pool)/2), float64(c.policy.HotFloor))
		able := copies && c.mayMove(p, m.from, to) || !copies && to.mayLead() && p.isCurrent(to)
		if !p.suits(to) || !fits || !able || c.obstacle(p, m.step()) != "" {
			continue
		}
		if best.to == nil || cmp.Or(cmp.Compare(to.suited, best.to.suited), cmp.Compare(to.leaders, best.to.leaders)) < 0 {
			best = m
		}
	}
	return best
}
