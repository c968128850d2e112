package controller

import (
	"maps"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// DirectoryVersion rises with every change of one controller's directory.
type DirectoryVersion uint64

// directory holds the route of every partition, and what each partition's leader last reported.
type directory struct {
	routes  keyspace.Directory
	version DirectoryVersion
	entries map[keyspace.PartitionID]*entry
	// stored holds the epoch of each descriptor in the system partition. Only the goroutine that
	// calls storeDirectory uses it.
	stored map[keyspace.PartitionID]keyspace.Epoch
}

type entry struct {
	changed DirectoryVersion // the version at which the partition's route last changed
	// report is the leader's last report, which may be about an older epoch.
	report *peerpb.ReplicaReport
	// vacant is the last raft term whose leader has reported that it no longer leads.
	vacant keyspace.Term
}

func newDirectory(stored []keyspace.Descriptor) directory {
	d := directory{entries: map[keyspace.PartitionID]*entry{}, stored: map[keyspace.PartitionID]keyspace.Epoch{}}
	routes := make([]keyspace.Route, len(stored))
	for i, descriptor := range stored {
		routes[i], d.stored[descriptor.ID] = keyspace.Route{Descriptor: descriptor}, descriptor.Epoch
	}
	d.learn(routes)
	return d
}

func (d *directory) learn(routes []keyspace.Route) {
	before := d.routes
	var changed bool
	if d.routes, changed = before.With(routes...); !changed {
		return
	}
	d.version++
	for _, route := range routes {
		now := d.find(route.Descriptor)
		old := before.Find(keyspace.Position{Address: route.Range.Start})
		if now != nil && (old == nil || old.ID != now.ID || old.Epoch != now.Epoch || old.Term != now.Term || old.Leader != now.Leader) {
			d.entry(route.ID).changed = d.version
		}
	}
}

// find returns the directory's route of a partition, or nil. It looks the partition up by its start,
// which no split or merge changes.
func (d *directory) find(of keyspace.Descriptor) *keyspace.Route {
	if route := d.routes.Find(keyspace.Position{Address: of.Range.Start}); route != nil && route.ID == of.ID {
		return route
	}
	return nil
}

func (d *directory) entry(id keyspace.PartitionID) *entry {
	if d.entries[id] == nil {
		d.entries[id] = new(entry)
	}
	return d.entries[id]
}

// take learns from the replicas that one node has reported.
func (d *directory) take(node keyspace.NodeID, replicas []*peerpb.ReplicaReport) {
	replicas = slicex.Filter(replicas, func(replica *peerpb.ReplicaReport) bool { return d.fillInRoute(node, replica) })
	routes := slicex.Map(replicas, func(replica *peerpb.ReplicaReport) keyspace.Route { return keyspace.RouteFrom(replica.GetRoute()) })
	d.learn(routes)
	for i, replica := range replicas {
		known := d.find(routes[i].Descriptor)
		if known == nil || known.Leader != node || routes[i].Term < known.Term {
			continue
		}
		switch e := d.entry(known.ID); {
		case uint64(routes[i].Epoch) < e.report.GetRoute().GetPartition().GetEpoch() && uint64(routes[i].Term) == e.report.GetRoute().GetTerm():
			// A later report has overtaken this one. Its route must stay, since reports without one rely on it.
		case replica.GetLeading():
			e.report, e.vacant = replica, 0
		default:
			e.vacant = known.Term
		}
	}
}

// fillInRoute gives a report that has no route the one that its node last reported as the leader. It
// returns false if there is none, as when another leader has reported since.
func (d *directory) fillInRoute(node keyspace.NodeID, replica *peerpb.ReplicaReport) bool {
	if e := d.entries[keyspace.PartitionID(replica.GetPartition())]; replica.Route == nil && e != nil && e.report.GetRoute().GetLeader() == uint64(node) {
		replica.Route = e.report.Route
	}
	return replica.Route != nil
}

// since returns the routes that have changed after a version.
func (d *directory) since(version DirectoryVersion) []*pb.Route {
	if version == d.version {
		return nil
	}
	var routes []*pb.Route
	for _, route := range d.routes {
		if d.entry(route.ID).changed > version {
			routes = append(routes, route.Proto())
		}
	}
	return routes
}

// partition describes a partition for the planner.
func (d *directory) partition(route keyspace.Route) placement.Partition {
	e := d.entry(route.ID)
	p := placement.Partition{Route: route, SizeBytes: e.report.GetSizeBytes(), Salts: saltsIn(e.report, route.Range)}
	if _, member := route.On(route.Leader); !member || e.vacant == route.Term {
		p.Leader = 0
	}
	reported := e.report.GetRoute().GetPartition()
	if string(reported.GetEnd()) == string(route.Range.End) {
		p.Middle, p.Merging = keyspace.Address(e.report.GetMiddle()), e.report.GetMerging()
	}
	for _, node := range e.report.GetLagging() {
		if _, member := route.On(keyspace.NodeID(node)); member && reported.GetEpoch() == uint64(route.Epoch) {
			p.Lagging = append(p.Lagging, keyspace.NodeID(node))
		}
	}
	return p
}

// complete reports whether the directory has no gaps.
func (d *directory) complete() bool {
	return len(d.routes.Gaps(keyspace.Range{Start: keyspace.SystemRange.Start, End: keyspace.UserRange.End})) == 0
}

// unstored returns how the stored descriptors differ from the directory, and forgets the partitions
// that were merged away. A partition that is missing may just lie in a gap, so none counts as gone
// until the directory has no gaps.
func (d *directory) unstored() (changed []keyspace.Descriptor, gone []keyspace.PartitionID) {
	present := make(map[keyspace.PartitionID]bool, len(d.routes))
	for _, route := range d.routes {
		if present[route.ID] = true; d.stored[route.ID] != route.Epoch {
			changed = append(changed, route.Descriptor)
		}
	}
	if !d.complete() {
		return changed, nil
	}
	maps.DeleteFunc(d.entries, func(id keyspace.PartitionID, _ *entry) bool { return !present[id] })
	for id := range d.stored {
		if !present[id] {
			gone = append(gone, id)
		}
	}
	return changed, gone
}

// storeDirectory writes a few of the descriptors that have changed.
func (c *Controller) storeDirectory() error {
	const batch = 32
	c.view.mu.Lock()
	changed, gone := c.view.directory.unstored()
	c.view.mu.Unlock()
	for _, descriptor := range changed[:min(len(changed), batch)] {
		if err := c.records.SetDescriptor(c.term.ctx, descriptor); err != nil {
			return err
		}
		c.view.directory.stored[descriptor.ID] = descriptor.Epoch
	}
	for _, id := range gone[:min(len(gone), batch)] {
		if err := c.records.DeleteDescriptor(c.term.ctx, id); err != nil {
			return err
		}
		delete(c.view.directory.stored, id)
	}
	return nil
}
