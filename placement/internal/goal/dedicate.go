package goal

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// Whole replicas have to be copied, so a tenant's nodes change only for a load that has held for
	// steadyLoadTime. The pause after a change begins at firstDedicateWait, and doubles.
	steadyLoadTime    = 10 * time.Second
	firstDedicateWait = 30 * time.Second
	// A pool has too few nodes if their work is more than this multiple of the cluster's mean.
	// Rounding to whole nodes alone can cause up to 7/6.
	maxPoolRatio = 1.25
)

// dedication decides which nodes one isolated tenant has to itself.
type dedication struct {
	// nodes is the tenant's dedicated nodes, and changedAt is when they were first seen.
	nodes     []keyspace.NodeID
	changedAt time.Time
	// neededAt is when the tenant's load last needed at least half of them.
	neededAt time.Time
	// misfitSince is when its load began to call for another number of nodes, or zero.
	misfitSince time.Time
	changes     backoff
	// whyNone says why the tenant should have no nodes, as of this pass.
	whyNone reason.Reason
}

func (d *dedication) watch(c *model.Cluster, t *model.Tenant) {
	if d.whyNone = nil; !slices.Equal(d.nodes, t.Nodes) {
		d.nodes, d.changedAt, d.neededAt, d.misfitSince = t.Nodes, c.Now, c.Now, time.Time{}
	}
}

// adjust gives a tenant the nodes that its load has earned, if those are enough for all its replicas
// and leave enough for everyone else's.
func (d *dedication) adjust(c *model.Cluster, plan *model.Plan, t *model.Tenant) {
	if t.Named {
		return
	}
	for _, remedy := range []placement.Action{placement.Isolate, placement.MoveReplica} {
		if !c.Policy.IsOn(remedy) {
			d.whyNone = c.Policy.Setting(remedy)
			d.change(c, plan, t, nil, nil)
			return
		}
	}
	members, work := clusterTotals(c)
	// The tenant has earned as many nodes as it would fill to the cluster's mean.
	share, earned := t.Work()[model.Spent]/work, 0.0
	if t.Work()[model.Answered] > float64(c.Policy.HotFloor) {
		earned = share * float64(members)
	}
	if !t.IsMeasured() || earned >= float64(len(t.Nodes))/2 {
		d.neededAt = c.Now
	}
	var nodes []keyspace.NodeID
	nodes, d.whyNone = chooseDedicatedNodes(c, t, earned)
	switch has, own, shared := len(t.Nodes) > 0, t.Pool(), c.SharedPool(); {
	case has && len(t.Nodes) < c.ReplicationFactor():
		d.change(c, plan, t, nodes, reason.MoreReplicas)
	case has && (own.Members() < len(t.Nodes) || shared.Members() < c.ReplicationFactor()):
		d.change(c, plan, t, nodes, reason.NodeLeaving)
	case has && (needsDisksOf(own, shared) || needsDisksOf(shared, own)):
		d.whyNone = reason.DiskNearlyFull
		d.change(c, plan, t, nil, nil)
	case has && c.Since(d.neededAt) > c.Policy.CoolDown:
		d.change(c, plan, t, nodes, reason.HalfIdle{For: c.Since(d.neededAt)})
	case !t.IsMeasured():
		d.whyNone = reason.BeingMeasured
	case len(nodes) == len(t.Nodes) || has && !isShortOfNodes(c, own) && !isShortOfNodes(c, shared):
		d.misfitSince = time.Time{}
	case d.misfitSince.IsZero() || c.Since(d.misfitSince) < steadyLoadTime || d.changes.left(c.Now) > 0:
		if d.misfitSince = cmp.Or(d.misfitSince, c.Now); d.whyNone == nil {
			d.whyNone = reason.LoadTooRecent
		}
	default:
		d.change(c, plan, t, nodes, reason.TenantWork{Tenant: t.Tenant, Share: reason.Share(share)})
	}
}

func (d *dedication) change(c *model.Cluster, plan *model.Plan, t *model.Tenant, nodes []keyspace.NodeID, trigger reason.Reason) {
	// Only one change is made at a time, so that two tenants are never given the same node.
	if slices.Equal(nodes, t.Nodes) || slices.ContainsFunc(slices.Concat(c.Running, plan.Result().Steps), func(s placement.Step) bool { return len(s.Nodes) > 0 }) {
		return
	}
	var why reason.Reason = reason.Undedicated{Trigger: trigger, Because: d.whyNone, Tenant: t.Tenant, Nodes: t.Nodes}
	if members, _ := clusterTotals(c); len(nodes) > 0 {
		why = reason.Dedicated{Trigger: trigger, Tenant: t.Tenant, Nodes: nodes, Count: len(nodes), OutOf: members}
	}
	if plan.StartRouting(tenantStep(placement.Isolate, t.Tenant, nodes), why) {
		d.changes.try(c.Now, firstDedicateWait)
	}
}

// clusterTotals sums the members and the spent work of all pools.
func clusterTotals(c *model.Cluster) (members int, work float64) {
	for _, pool := range c.Pools() {
		members, work = members+pool.Members(), work+pool.Total()[model.Spent]
	}
	return members, work
}

func isShortOfNodes(c *model.Cluster, pool *model.Pool) bool {
	members, work := clusterTotals(c)
	return c.IsAboveFloor(pool.Mean()) && pool.Total()[model.Spent]*float64(members) > maxPoolRatio*work*float64(pool.Members())
}

// needsDisksOf reports whether one pool has a full disk while the other has room.
func needsDisksOf(pool, other *model.Pool) bool {
	return slices.ContainsFunc(pool.Usable(), func(n *model.Node) bool { return n.Fullness(0) > model.FullDisk }) &&
		slices.ContainsFunc(other.Usable(), func(n *model.Node) bool { return n.Fullness(0) < model.TightDisk })
}

// chooseDedicatedNodes returns the nodes that a tenant should have, or why it should have none.
func chooseDedicatedNodes(c *model.Cluster, t *model.Tenant, earned float64) ([]keyspace.NodeID, reason.Reason) {
	replicas := c.ReplicationFactor()
	open := c.SharedPool().Usable()
	if t.Pool() != c.SharedPool() {
		open = slices.Concat(t.Pool().Usable(), open)
	}
	wanted := int(math.Round(earned))
	switch {
	case len(open) < 2*replicas:
		return nil, reason.TooFewNodes{Needed: 2 * replicas, Nodes: len(open)}
	case earned == 0:
		return nil, reason.BelowHotFloor
	case wanted < replicas:
		return nil, reason.EarnedTooFew{Earned: earned, Replicas: replicas}
	case len(open)-wanted < replicas:
		return nil, reason.EarnedTooMany{Earned: earned, Nodes: len(open), Replicas: replicas}
	}
	own, rest := takeAcrossZones(nearestTo(t, open), wanted, replicas)
	var ownBytes, restBytes int64
	for _, p := range c.Partitions() {
		if p.Tenant() == t {
			ownBytes += p.Bytes()
		} else if p.Pool() == c.SharedPool() {
			restBytes += p.Bytes()
		}
	}
	switch zones := min(countZones(open), replicas); {
	case !c.KeepsZoneSpread(zonesOf(own), zonesOf(rest)):
		return nil, reason.TooFewZones{Zones: zones}
	case !haveRoom(own, int64(replicas)*ownBytes) || !haveRoom(rest, int64(replicas)*restBytes):
		return nil, reason.DisksTooSmall
	}
	return sortedIDs(own), nil
}

// haveRoom reports whether some nodes could hold so many bytes between them, in place of what they
// hold now. As in Move.IsAllowed, a disk that is already tight may take a little more.
func haveRoom(nodes []*model.Node, bytes int64) bool {
	return !slices.ContainsFunc(nodes, func(n *model.Node) bool {
		held := slicex.Sum(n.Partitions(), func(p *model.Partition) int64 { return p.Bytes() })
		more := bytes/int64(len(nodes)) - held
		return n.Fullness(more) >= max(model.TightDisk, min(n.Fullness(0)+0.01, model.FullDisk))
	})
}
