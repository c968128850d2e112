package goal

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// If tenants need more than this share of the nodes to lead for them, all nodes do. The few that
	// were left over would have to hold a replica of every other partition.
	maxLeaderNodeShare = 2.0 / 3
	// A tenant keeps its number of leader nodes until its need is this far from calling for that number.
	leaderNodeSlack = 0.25
)

// leaderPreference is all that the other goals know of separateLeaders.
type leaderPreference interface {
	// mixes reports whether a move within a pool takes a leader from a node that suits it to one that does not.
	mixes(model.Move) bool
	// isCrowded reports whether a node would be too busy with only the leaders that suit it.
	isCrowded(*model.Cluster, *model.Node) bool
	// leaderNodes returns the nodes that were last chosen to lead for a tenant.
	leaderNodes(keyspace.Tenant) []keyspace.NodeID
}

// separateLeaders has some shared nodes lead for each isolated tenant that has no dedicated nodes, and
// for nobody else. An even load comes first: a node that is crowded by the leaders that suit it may
// pass them to any other node.
type separateLeaders struct {
	idle
	// choices has an entry for each isolated tenant.
	choices map[keyspace.Tenant]*leaderChoice

	// The remaining fields belong to one pass. They are empty until Act, and stay so if no node leads
	// for a tenant. suited holds what each node answers for the leaders that suit it.
	leadsFor map[*model.Node]*model.Tenant
	suited   map[*model.Node]float64
}

type leaderChoice struct {
	nodes []keyspace.NodeID
	// wanted is how many nodes should lead for the tenant, or 0 before it has been measured.
	wanted int
	// misfitSince is when the tenant's need began to call for another number, or zero.
	misfitSince time.Time
}

func (g *separateLeaders) Watch(c *model.Cluster) {
	g.choices, g.leadsFor, g.suited = perTenant(c, g.choices), map[*model.Node]*model.Tenant{}, map[*model.Node]float64{}
}

func (g *separateLeaders) Act(c *model.Cluster, plan *model.Plan) {
	if g.chooseNodes(c); len(g.leadsFor) == 0 {
		return
	}
	for _, n := range c.Nodes() {
		g.suited[n] = c.SpreadReadsPerNode()
	}
	for _, p := range c.Partitions() {
		g.charge(p, 1)
	}
	plan.OnCharge(g.charge)
	g.moveLeaders(c, plan, false)
}

// Tidy copies replicas for the leaders that a transfer alone could not put in place.
func (g *separateLeaders) Tidy(c *model.Cluster, plan *model.Plan) {
	if len(g.leadsFor) > 0 {
		g.moveLeaders(c, plan, true)
	}
}

func (g *separateLeaders) leaderNodes(name keyspace.Tenant) []keyspace.NodeID {
	return g.choices[name].nodes
}

func (g *separateLeaders) mixes(m model.Move) bool {
	return len(g.leadsFor) > 0 && m.From == m.Partition.Leader() && g.suits(m.Partition, m.From) && !g.suits(m.Partition, m.To)
}

func (g *separateLeaders) isCrowded(c *model.Cluster, n *model.Node) bool {
	return g.suited[n] > n.Pool().Mean()[model.Answered]*(1+c.Tolerance(n.Pool()))
}

// suits reports whether a node is meant to lead a partition. Busy lanes are scattered over all the
// nodes of their pool.
func (g *separateLeaders) suits(p *model.Partition, n *model.Node) bool {
	t := p.Tenant()
	if n.Pool() != p.Pool() {
		return false
	}
	if t != nil && len(g.leaderNodes(t.Tenant)) > 0 {
		return g.leadsFor[n] == t
	}
	return g.leadsFor[n] == nil || p.IsScattered() || t != nil && g.choices[t.Tenant].wanted > 0
}

func (g *separateLeaders) charge(p *model.Partition, sign int) {
	if n := p.Leader(); n != nil && g.suits(p, n) {
		g.suited[n] += float64(sign) * p.LeaderWork()[model.Answered]
	}
}

func (g *separateLeaders) chooseNodes(c *model.Cluster) {
	open := slices.DeleteFunc(slices.Clone(c.SharedPool().Usable()), func(n *model.Node) bool { return !n.MayLead() })
	room := int(maxLeaderNodeShare * float64(len(open)))
	for _, t := range c.Tenants() {
		choice := g.choices[t.Tenant]
		if t.Pool() != c.SharedPool() || !allowsFor(c, t, placement.MoveLeader) {
			*choice = leaderChoice{}
			continue
		}
		if choice.updateWanted(c, t); choice.wanted > room || slices.ContainsFunc(t.Partitions(), (*model.Partition).IsScattered) {
			choice.nodes = nil
			continue
		}
		var chosen []*model.Node
		chosen, open = takeAcrossZones(nearestTo(t, choice.nodes, open), choice.wanted)
		for _, n := range chosen {
			g.leadsFor[n] = t
		}
		choice.nodes, room = sortedIDs(chosen), room-len(chosen)
	}
}

// updateWanted goes by a tenant's share of the load or, if the tenant is large, by its share of the data.
func (l *leaderChoice) updateWanted(c *model.Cluster, t *model.Tenant) {
	if !t.IsMeasured() {
		return
	}
	shared := c.SharedPool()
	need, nodes := 0.0, float64(len(shared.Usable()))
	if c.IsAboveFloor(t.Work()) {
		need = t.Work()[model.Answered] / shared.Total()[model.Answered] * nodes
	} else if l.wanted > 0 && t.Pin == placement.Automatic && c.Since(t.WarmAt()) > 0 {
		return // The load may come back.
	}
	if bytes := c.Stored.Of(t.Tenant); bytes > c.Policy.SplitBytes {
		need = max(need, float64(bytes)/float64(c.Stored.Bytes)*nodes)
	}
	// The tenant's nodes may be a little busier than the mean.
	need = max(need/(1+c.Tolerance(shared)/2), 0.5)
	switch has := float64(l.wanted); {
	case has > 0 && need > has-1-leaderNodeSlack && need <= has+leaderNodeSlack:
		l.misfitSince = time.Time{}
	case has > 0 && (l.misfitSince.IsZero() || c.Since(l.misfitSince) < steadyLoadTime):
		l.misfitSince = cmp.Or(l.misfitSince, c.Now)
	default:
		l.wanted, l.misfitSince = int(math.Ceil(need)), time.Time{}
	}
}

// moveLeaders moves leaders to nodes that suit them and have room. With copies, it does so by moving
// the leader's replica.
func (g *separateLeaders) moveLeaders(c *model.Cluster, plan *model.Plan, copies bool) {
	for _, p := range c.Partitions() {
		if p.IsSystem() || !p.IsFree() || !p.IsMeasured() || p.IsMisplaced() || g.suits(p, p.Leader()) || c.IsPinned(p) || p.IsResting() {
			continue
		}
		t := p.Tenant()
		if t == nil || len(g.leaderNodes(t.Tenant)) == 0 {
			t = cmp.Or(g.leadsFor[p.Leader()], t)
		}
		if copies && (!plan.CanSearch() || !allowsFor(c, t, placement.MoveReplica) || !isCalm(c, p.Leader())) {
			continue
		}
		m := g.bestMove(c, plan, p, copies)
		if m.To == nil {
			continue
		}
		step := m.Step()
		step.Diagnosis = diagnosisFor(t)
		if plan.Start(p, step, reason.SeparateLeaders{
			Tenant: t.Tenant, Nodes: g.leaderNodes(t.Tenant), Partition: p.ID, Traffic: trafficOf(c, p), From: m.From.ID, To: m.To.ID, Copies: copies,
		}) {
			plan.MarkMoved(p)
		}
	}
}

func (g *separateLeaders) bestMove(c *model.Cluster, plan *model.Plan, p *model.Partition, copies bool) (best model.Move) {
	targets := p.Voters()
	if copies {
		targets = p.Pool().Usable()
		plan.CountSearch()
	}
	limit := max(p.Pool().Mean()[model.Answered]*(1+c.Tolerance(p.Pool())/2), float64(c.Policy.HotFloor))
	for _, to := range targets {
		m := model.Move{Partition: p, From: p.Leader(), To: to, Copies: copies}
		if !g.suits(p, to) || g.suited[to]+p.LeaderWork()[model.Answered] > limit || !m.IsAllowed() || !plan.CanStart(m) {
			continue
		}
		if best.To == nil || cmp.Or(cmp.Compare(g.suited[to], g.suited[best.To]), cmp.Compare(to.Leaders(), best.To.Leaders())) < 0 {
			best = m
		}
	}
	return best
}

func (g *separateLeaders) Explain(_ *model.Cluster, key keyspace.Address) string {
	if choice := g.choices[key.Tenant()]; choice != nil && len(choice.nodes) > 0 {
		return reason.Sprintf("Its leaders are kept on %s, and the other tenants' elsewhere, as far as an even load allows.", choice.nodes)
	}
	return ""
}
