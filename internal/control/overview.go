package control

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
)

// Overview is all that is known of the cluster at one moment, for people to see.
// Nothing in it may be changed.
type Overview struct {
	placement.Snapshot // with a Load, if an empty one
	// Controller is 0 in a node's own overview.
	Controller keyspace.NodeID
	State      *peerpb.ClusterState
	// The latest report of each node and of each partition's leader, where there is one.
	Reports map[keyspace.NodeID]*peerpb.ReportRequest
	Surveys map[keyspace.PartitionID]*peerpb.ReplicaReport
}

// picture leaves out the load and the steps in flight. The caller holds mu.
func (c *Controller) picture() placement.Snapshot {
	picture := placement.Snapshot{
		Now: c.now(), SpreadKeys: keysOf(c.state.GetSpreadKeys()), SpreadRanges: spreadRanges(c.state),
		Funnelled: keysOf(c.state.GetFunnelledKeys()), Unsalted: unsaltedKeys(c.state), Tenancies: tenanciesOf(c.state),
		Partitions: make([]placement.Partition, len(c.catalog.directory)),
	}
	now := time.Now()
	for _, member := range c.state.GetMembers() {
		picture.Nodes = append(picture.Nodes, c.roster.node(now, member, c.agent.config.Transport.Alive(keyspace.NodeID(member.GetId()))))
	}
	for i, route := range c.catalog.directory {
		p := c.catalog.partition(route)
		p.OperatorSplit, p.OperatorMoved = c.pins.boundaries[route.Range.Start], c.pins.moved[route.ID]
		picture.Partitions[i] = p
	}
	return picture
}

// layout is a picture without the load.
func (c *Controller) layout() placement.Snapshot {
	running := c.loop.Running()
	c.mu.Lock()
	defer c.mu.Unlock()
	picture := c.picture()
	picture.Running = running
	return picture
}

// loadedPicture leaves out the steps in flight.
func (c *Controller) loadedPicture() (placement.Snapshot, placement.Policy) {
	c.mu.Lock()
	picture, policy, directory := c.picture(), c.settings.Policy, c.catalog.directory
	c.mu.Unlock()
	scale := hotspot.Scale{Floor: policy.HotFloor, Directory: directory}
	for _, node := range picture.Nodes {
		if node.Liveness == placement.Live {
			scale.LiveNodes++
		}
	}
	picture.Load, picture.Stored = c.load.View(picture.Now, scale), c.books.stored()
	return picture, policy
}

// Overview waits until a new controller has heard from the nodes. Like all of the
// controller's exported methods, it returns gRPC errors.
func (c *Controller) Overview(ctx context.Context) (*Overview, error) {
	if err := c.awaitWarm(ctx); err != nil {
		return nil, err
	}
	o := &Overview{
		Controller: c.agent.config.Node,
		Reports:    map[keyspace.NodeID]*peerpb.ReportRequest{}, Surveys: map[keyspace.PartitionID]*peerpb.ReplicaReport{},
	}
	running := c.loop.Running()
	o.Snapshot, _ = c.loadedPicture()
	o.Running = running
	c.mu.Lock()
	defer c.mu.Unlock()
	o.State = c.state
	for node, last := range c.roster.reports {
		o.Reports[node] = last.ReportRequest
	}
	for id, entry := range c.catalog.entries {
		o.Surveys[id] = entry.survey
	}
	return o, nil
}

// Explain says what the planner is doing about an address, or why it does nothing.
func (c *Controller) Explain(address keyspace.Address) string { return c.loop.Explain(address) }

// Overview returns what this node knows by itself, which includes no load.
func (a *Agent) Overview() *Overview {
	o := &Overview{State: a.State(), Reports: map[keyspace.NodeID]*peerpb.ReportRequest{a.config.Node: a.vitals()}}
	o.Now, o.Load = a.config.Clock.Now(), new(hotspot.View)
	for _, member := range o.State.GetMembers() {
		node := placement.Node{ID: keyspace.NodeID(member.GetId()), Zone: member.GetZone(), Draining: member.GetDraining() || member.GetRemoving()}
		switch {
		case a.config.Transport.Alive(node.ID):
		case member.GetDead():
			node.Liveness = placement.Dead
		default:
			node.Liveness = placement.Down
		}
		o.Nodes = append(o.Nodes, node)
	}
	for _, route := range a.config.Router.Directory() {
		if local, ok := a.localRoute(route.Range.Start); ok && local.ID == route.ID {
			route.Leader = local.Leader
		}
		o.Partitions = append(o.Partitions, placement.Partition{Route: route})
	}
	return o
}
