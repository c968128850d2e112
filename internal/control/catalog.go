package control

import (
	"maps"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// directoryVersion rises with every change of one controller's directory.
type directoryVersion uint64

// catalog is the controller's directory, with what leaders say of their partitions.
type catalog struct {
	directory keyspace.Directory
	version   directoryVersion
	entries   map[keyspace.PartitionID]*entry
	// stored is the epoch of each descriptor in the system partition.
	stored map[keyspace.PartitionID]keyspace.Epoch
}

type entry struct {
	changed directoryVersion // the version at which its route last did
	// survey is its leader's last report, which may be about an older epoch.
	survey *peerpb.ReplicaReport
	// vacant is the last term whose leader has said that it does not lead.
	vacant keyspace.Term
}

func newCatalog(stored []keyspace.Descriptor) catalog {
	c := catalog{entries: map[keyspace.PartitionID]*entry{}, stored: map[keyspace.PartitionID]keyspace.Epoch{}}
	routes := make([]keyspace.Route, len(stored))
	for i, descriptor := range stored {
		routes[i], c.stored[descriptor.ID] = keyspace.Route{Descriptor: descriptor}, descriptor.Epoch
	}
	c.learn(routes)
	return c
}

func (c *catalog) learn(routes []keyspace.Route) {
	before := c.directory
	var changed bool
	if c.directory, changed = before.With(routes...); !changed {
		return
	}
	c.version++
	for _, route := range routes {
		now := c.find(route.Descriptor)
		old := before.Find(keyspace.Position{Address: route.Range.Start})
		if now != nil && (old == nil || old.ID != now.ID || old.Epoch != now.Epoch || old.Term != now.Term || old.Leader != now.Leader) {
			c.entry(route.ID).changed = c.version
		}
	}
}

// find returns the directory's route of a partition. A partition keeps its start
// through splits and merges.
func (c *catalog) find(d keyspace.Descriptor) *keyspace.Route {
	if route := c.directory.Find(keyspace.Position{Address: d.Range.Start}); route != nil && route.ID == d.ID {
		return route
	}
	return nil
}

func (c *catalog) entry(id keyspace.PartitionID) *entry {
	if c.entries[id] == nil {
		c.entries[id] = new(entry)
	}
	return c.entries[id]
}

// take learns from the replicas of one node.
func (c *catalog) take(node keyspace.NodeID, replicas []*peerpb.ReplicaReport) {
	routes := make([]keyspace.Route, len(replicas))
	for i, replica := range replicas {
		routes[i] = keyspace.RouteFrom(replica.GetRoute())
	}
	c.learn(routes)
	for i, replica := range replicas {
		known := c.find(routes[i].Descriptor)
		if known == nil || known.Leader != node || routes[i].Term < known.Term {
			continue
		}
		if e := c.entry(known.ID); replica.GetLeading() {
			e.survey, e.vacant = replica, 0
		} else {
			e.vacant = known.Term
		}
	}
}

// since returns the routes that have changed after a version.
func (c *catalog) since(version directoryVersion) []*pb.Route {
	if version == c.version {
		return nil
	}
	var routes []*pb.Route
	for _, route := range c.directory {
		if c.entry(route.ID).changed > version {
			routes = append(routes, route.Proto())
		}
	}
	return routes
}

func (c *catalog) partition(route keyspace.Route) placement.Partition {
	e := c.entry(route.ID)
	p := placement.Partition{Route: route, SizeBytes: e.survey.GetSizeBytes(), Salts: saltsIn(e.survey, route.Range)}
	if _, member := route.On(route.Leader); !member || e.vacant == route.Term {
		p.Leader = 0
	}
	surveyed := e.survey.GetRoute().GetPartition()
	if string(surveyed.GetEnd()) == string(route.Range.End) {
		p.Middle, p.Merging = keyspace.Address(e.survey.GetMiddle()), e.survey.GetMerging()
	}
	for _, node := range e.survey.GetLagging() {
		if _, member := route.On(keyspace.NodeID(node)); member && surveyed.GetEpoch() == uint64(route.Epoch) {
			p.Lagging = append(p.Lagging, keyspace.NodeID(node))
		}
	}
	return p
}

// complete reports whether the directory has no gaps.
func (c *catalog) complete() bool {
	return len(c.directory.Gaps(keyspace.Range{Start: keyspace.SystemRange.Start, End: keyspace.UserRange.End})) == 0
}

// unstored returns how the stored directory differs, and forgets the partitions
// that were merged away. One that is missing may only be in a gap, so that waits
// until there are none.
func (c *catalog) unstored() (changed []keyspace.Descriptor, gone []keyspace.PartitionID) {
	present := make(map[keyspace.PartitionID]bool, len(c.directory))
	for _, route := range c.directory {
		if present[route.ID] = true; c.stored[route.ID] != route.Epoch {
			changed = append(changed, route.Descriptor)
		}
	}
	if !c.complete() {
		return changed, nil
	}
	maps.DeleteFunc(c.entries, func(id keyspace.PartitionID, _ *entry) bool { return !present[id] })
	for id := range c.stored {
		if !present[id] {
			gone = append(gone, id)
		}
	}
	return changed, gone
}

// storeDirectory writes a few of the descriptors that have changed.
func (c *Controller) storeDirectory() error {
	const batch = 32
	c.mu.Lock()
	changed, gone := c.catalog.unstored()
	c.mu.Unlock()
	// Only this goroutine uses catalog.stored.
	for _, descriptor := range changed[:min(len(changed), batch)] {
		if err := c.records.SetDescriptor(c.ctx, descriptor); err != nil {
			return err
		}
		c.catalog.stored[descriptor.ID] = descriptor.Epoch
	}
	for _, id := range gone[:min(len(gone), batch)] {
		if err := c.records.DeleteDescriptor(c.ctx, id); err != nil {
			return err
		}
		delete(c.catalog.stored, id)
	}
	return nil
}
