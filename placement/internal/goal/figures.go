package goal

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// busyNode returns the figures that show how much busier than the mean a node is.
func busyNode(n *model.Node) reason.BusyNode {
	ratio, by := n.Pool().Ratio(n.Work())
	busy := reason.BusyNode{
		Node: n.ID, Ratio: reason.Ratio(ratio), ByReplication: by == model.Spent,
		Answered: reason.Rate(n.Work()[model.Answered]), Mean: reason.Rate(n.Pool().Mean()[model.Answered]),
	}
	if t := n.Pool().Owner(); t != nil {
		busy.Tenant = t.Tenant
	}
	return busy
}

// trafficOf returns what a partition's own nodes serve: its smoothed load in operations or, if
// bytes are much of its heat, the traffic that was last reported.
func trafficOf(c *model.Cluster, p *model.Partition) hotspot.Traffic {
	t := c.Load.Partition(p.ID).Traffic
	if float64(t.Heat()) > 1.5*t.Ops() {
		return t
	}
	opsPerHeat := 1.0 // A new piece has a predicted load, and no reports yet.
	if t.Heat() > 0 {
		opsPerHeat = t.Ops() / float64(t.Heat())
	}
	return hotspot.Traffic{Reads: p.Load().Reads * opsPerHeat, Writes: p.Load().Writes * opsPerHeat}
}

func hotKey(c *model.Cluster, key hotspot.KeyLoad, owner *model.Partition) reason.HotKey {
	return reason.HotKey{Key: key.Address, Traffic: key.Recent, Share: reason.Share(key.Share), Hot: c.Load.Hot, Leader: owner.Route.Leader}
}

func withZone(n *model.Node) reason.Node { return reason.Node{ID: n.ID, Zone: reason.Zone(n.Zone)} }

func sizeOf(p *model.Partition) reason.Bytes { return reason.Bytes(p.Bytes()) }

// coolDownLeft returns how much of a cool-down that began at a time is still to come.
func coolDownLeft(c *model.Cluster, began time.Time) time.Duration {
	return max(c.Policy.CoolDown-c.Since(began), 0)
}
