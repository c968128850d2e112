package goal

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
)

// lowestScoring returns the few usable nodes of the source's pool that have the lowest score, lowest
// first. After them come the lowest in the source's own zone, to which any of its replicas may go.
func lowestScoring(plan *model.Plan, source *model.Node, score func(*model.Node) float64) []*model.Node {
	plan.CountSearch()
	var anywhere, sameZone shortlist
	for _, n := range source.Pool().Usable() {
		if n == source {
			continue
		}
		s := score(n)
		anywhere.offer(n, s, 6)
		if n.Zone == source.Zone {
			sameZone.offer(n, s, 3)
		}
	}
	var nodes []*model.Node
	for _, s := range append(anywhere, sameZone...) {
		if !slices.Contains(nodes, s.node) {
			nodes = append(nodes, s.node)
		}
	}
	return nodes
}

type scoredNode struct {
	node  *model.Node
	score float64
}

// shortlist holds the nodes with the lowest scores so far, lowest first.
type shortlist []scoredNode

func (l *shortlist) offer(n *model.Node, score float64, size int) {
	at := len(*l)
	for at > 0 && score < (*l)[at-1].score {
		at--
	}
	if at < size {
		*l = slices.Insert(*l, at, scoredNode{n, score})
		*l = (*l)[:min(len(*l), size)]
	}
}

// nearestTo sorts nodes by how little would have to move to give them to a tenant. Its dedicated
// nodes come first.
func nearestTo(t *model.Tenant, nodes []*model.Node) []*model.Node {
	works, replicas := map[*model.Node]float64{}, map[*model.Node]int{}
	for _, p := range t.Partitions() {
		for _, n := range p.Voters() {
			works[n], replicas[n] = works[n]+p.WorkOn(n)[model.Spent], replicas[n]+1
		}
		replicas[p.Leader()]++
	}
	held := func(n *model.Node) int { return rank(n.Pool().Owner() == t) }
	nodes = slices.Clone(nodes)
	slices.SortStableFunc(nodes, func(a, b *model.Node) int {
		return cmp.Or(cmp.Compare(held(b), held(a)), cmp.Compare(works[b], works[a]), cmp.Compare(replicas[b], replicas[a]))
	})
	return nodes
}

// takeAcrossZones takes the wanted number of nodes, preferring the first ones. It takes evenly from
// the zones, and takes a zone's last node only if there is no other choice.
func takeAcrossZones(nodes []*model.Node, wanted, replicas int) (taken, rest []*model.Node) {
	rest = slices.Clone(nodes)
	had, left := map[string]int{}, map[string]int{}
	for _, n := range nodes {
		left[n.Zone]++
	}
	cost := func(n *model.Node) int {
		if left[n.Zone] == 1 && len(left) <= replicas {
			return len(nodes)
		}
		return had[n.Zone]
	}
	for range wanted {
		n := slices.MinFunc(rest, func(a, b *model.Node) int { return cmp.Compare(cost(a), cost(b)) })
		taken, rest = append(taken, n), slices.DeleteFunc(rest, func(other *model.Node) bool { return other == n })
		had[n.Zone]++
		left[n.Zone]--
	}
	return taken, rest
}

func countZones(nodes []*model.Node) int {
	zones := map[string]bool{}
	for _, n := range nodes {
		zones[n.Zone] = true
	}
	return len(zones)
}

func zonesOf(nodes []*model.Node) []string {
	return slicex.Map(nodes, func(n *model.Node) string { return n.Zone })
}

func sortedIDs(nodes []*model.Node) []keyspace.NodeID {
	ids := slicex.Map(nodes, func(n *model.Node) keyspace.NodeID { return n.ID })
	slices.Sort(ids)
	return ids
}
