package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// Whole replicas have to be copied, so a tenant's nodes change only for a load that has
	// held for grantTime. The pause after a change begins at firstRegrant, and doubles.
	grantTime    = 10 * time.Second
	firstRegrant = 30 * time.Second
	// squeezed is the work, over the cluster's mean, past which a pool has too few nodes.
	// Rounding to whole nodes gives up to 7/6.
	squeezed = 1.25
)

// grant is what is remembered of a tenant's own nodes.
type grant struct {
	// nodesAt is when they became knownNodes.
	knownNodes []keyspace.NodeID
	nodesAt    time.Time
	// earnedAt is when its load last needed half of them.
	earnedAt time.Time
	// misfitSince is when its load began to call for others.
	misfitSince time.Time
	regrants    attempts
}

// grantNodes gives a tenant the nodes that its load has earned, if those are enough for all
// its replicas and leave enough for everyone else's.
func (c *pass) grantNodes(t *tenant) {
	if t.Named {
		return
	}
	if c.policy.mode(Isolate) != On || c.policy.mode(MoveReplica) != On {
		if t.note = c.policy.setting(Isolate); c.policy.mode(Isolate) == On {
			t.note = c.policy.setting(MoveReplica)
		}
		c.setNodes(t, nil, "")
		return
	}
	earned := c.earned(t)
	if !t.measured || earned >= float64(len(t.Nodes))/2 {
		t.earnedAt = c.Now
	}
	nodes, why := c.chooseOwnNodes(t, earned)
	t.note = why
	switch {
	case len(t.Nodes) > 0 && (t.pool.members < len(t.Nodes) || c.shared.members < replication):
		c.setNodes(t, nodes, "A node is leaving.")
	case len(t.Nodes) > 0 && (isCramped(t.pool, c.shared) || isCramped(c.shared, t.pool)):
		t.note = "a disk is nearly full, and replicas must be free to leave it"
		c.setNodes(t, nil, "")
	case len(t.Nodes) > 0 && c.since(t.earnedAt) > c.policy.CoolDown:
		c.setNodes(t, nodes, fmt.Sprintf("Its nodes have been half idle for %s.", span(c.since(t.earnedAt))))
	case !t.measured:
		t.note = "its load is being measured"
	case len(nodes) == len(t.Nodes) || len(t.Nodes) > 0 && !c.isSqueezed(t.pool) && !c.isSqueezed(c.shared):
		t.misfitSince = time.Time{}
	case t.misfitSince.IsZero() || c.since(t.misfitSince) < grantTime || t.regrants.left(c.Now) > 0:
		t.misfitSince = cmp.Or(t.misfitSince, c.Now)
		t.note = cmp.Or(why, "its load has not held for long enough")
	default:
		c.setNodes(t, nodes, fmt.Sprintf("Tenant %s causes %s of all work.", t.Tenant, percent(t.work[spent]/c.whole().total[spent])))
	}
}

func (c *pass) setNodes(t *tenant, nodes []keyspace.NodeID, seen string) {
	if slices.Equal(nodes, t.Nodes) {
		return
	}
	done := fmt.Sprintf("Tenant %s gives back %s, because %s. It keeps partitions of its own.", t.Tenant, reason.NodeList(t.Nodes), t.note)
	if len(nodes) > 0 {
		done = fmt.Sprintf("Its load has earned tenant %s %d of the %d nodes, so it gets %s to itself.", t.Tenant, len(nodes), c.whole().members, reason.NodeList(nodes))
	}
	// Two tenants must not be given the same node.
	granting := slices.ContainsFunc(slices.Concat(c.Running, c.plan.Steps), func(s Step) bool { return len(s.Nodes) > 0 })
	if !granting && c.startRouting(tenantStep(Isolate, t.Tenant, nodes), sentences(seen, done)) {
		t.regrants.try(c.Now, firstRegrant)
	}
}

// whole sums the members and the work of all pools.
func (c *pass) whole() (all pool) {
	for _, l := range c.pools {
		all.members, all.total = all.members+l.members, all.total.plus(l.total)
	}
	return all
}

// earned returns how many nodes a tenant would fill to the cluster's mean.
func (c *pass) earned(t *tenant) float64 {
	all := c.whole()
	if t.work[answered] <= float64(c.policy.HotFloor) {
		return 0
	}
	return t.work[spent] / all.total[spent] * float64(all.members)
}

func (c *pass) isSqueezed(l *pool) bool {
	all := c.whole()
	return c.isAboveFloor(l.mean) && l.total[spent]*float64(all.members) > squeezed*all.total[spent]*float64(l.members)
}

// isCramped reports whether one pool has a full disk while the other has room.
func isCramped(l, other *pool) bool {
	return slices.ContainsFunc(l.usable, func(n *node) bool { return n.fullness(0) > fullDisk }) &&
		slices.ContainsFunc(other.usable, func(n *node) bool { return n.fullness(0) < tightDisk })
}

// chooseOwnNodes returns the nodes that a tenant should have, or why none.
func (c *pass) chooseOwnNodes(t *tenant, earned float64) ([]keyspace.NodeID, string) {
	open := c.shared.usable
	if t.pool != c.shared {
		open = slices.Concat(t.pool.usable, open)
	}
	count := int(math.Round(earned))
	switch {
	case len(open) < 2*replication:
		return nil, fmt.Sprintf("that takes %d nodes to share out, and there are %d", 2*replication, len(open))
	case earned == 0:
		return nil, "its load is below the hot-floor"
	case count < replication:
		return nil, fmt.Sprintf("its load has earned %.1f nodes, and its replicas need %d", earned, replication)
	case len(open)-count < replication:
		return nil, fmt.Sprintf("its load has earned %.1f of %d nodes, which would leave fewer than %d for the other tenants", earned, len(open), replication)
	}
	own, rest := divideByZone(c.nearest(t, open), count)
	var ownBytes, restBytes int64
	for _, p := range c.parts {
		if p.tenant == t {
			ownBytes += p.SizeBytes
		} else if p.pool == c.shared {
			restBytes += p.SizeBytes
		}
	}
	switch zones := min(countZones(open), replication); {
	case countZones(own) < zones || countZones(rest) < zones:
		return nil, fmt.Sprintf("it and the other tenants could not both stay in %d zones", zones)
	case !haveRoom(own, ownBytes) || !haveRoom(rest, restBytes):
		return nil, "the disks have too little room"
	}
	return idsOf(own), ""
}

// nearest sorts nodes by how little would have to move to make them a tenant's.
func (c *pass) nearest(t *tenant, nodes []*node) []*node {
	works, replicas := map[*node]float64{}, map[*node]int{}
	for _, p := range t.parts {
		for _, n := range p.voters {
			works[n], replicas[n] = works[n]+p.workOn(n)[spent], replicas[n]+1
		}
		replicas[p.leader]++
	}
	held := func(n *node) int {
		if n.pool.owner == t || slices.Contains(t.leadNodes, n.ID) {
			return 1
		}
		return 0
	}
	nodes = slices.Clone(nodes)
	slices.SortStableFunc(nodes, func(a, b *node) int {
		return cmp.Or(cmp.Compare(held(b), held(a)), cmp.Compare(works[b], works[a]), cmp.Compare(replicas[b], replicas[a]))
	})
	return nodes
}

// divideByZone takes so many nodes, the first ones if it can. It takes evenly from the zones,
// and a zone's last node only if there is no other.
func divideByZone(nodes []*node, count int) (taken, rest []*node) {
	rest = slices.Clone(nodes)
	had, left := map[string]int{}, map[string]int{}
	for _, n := range nodes {
		left[n.Zone]++
	}
	rank := func(n *node) int {
		if left[n.Zone] == 1 && len(left) <= replication {
			return len(nodes)
		}
		return had[n.Zone]
	}
	for range count {
		n := slices.MinFunc(rest, func(a, b *node) int { return cmp.Compare(rank(a), rank(b)) })
		taken, rest = append(taken, n), slices.DeleteFunc(rest, func(other *node) bool { return other == n })
		had[n.Zone]++
		left[n.Zone]--
	}
	return taken, rest
}

func countZones(nodes []*node) int {
	zones := map[string]bool{}
	for _, n := range nodes {
		zones[n.Zone] = true
	}
	return len(zones)
}

// haveRoom reports whether nodes could hold all replicas of so much data, in place of what
// they have. As in mayMove, a disk that is tight already may take a little more.
func haveRoom(nodes []*node, bytes int64) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool {
		more := replication * bytes / int64(len(nodes))
		for _, p := range n.parts {
			more -= p.SizeBytes
		}
		return n.fullness(more) >= max(tightDisk, min(n.fullness(0)+0.01, fullDisk))
	})
}

func idsOf(nodes []*node) []keyspace.NodeID {
	ids := make([]keyspace.NodeID, len(nodes))
	for i, n := range nodes {
		ids[i] = n.ID
	}
	slices.Sort(ids)
	return ids
}
