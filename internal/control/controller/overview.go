package controller

import (
	"context"
	"sort"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
)

// Overview is all that is known about the cluster at one moment, for showing to operators.
// Nothing in it may be changed.
type Overview struct {
	placement.Snapshot // its Load may be empty, but is never nil
	// Controller is the node that runs the controller. It is 0 in an overview that a node has made by itself.
	Controller keyspace.NodeID
	State      *peerpb.ClusterState
	// These hold the latest report of each node and of each partition's leader, where there is one.
	Reports       map[keyspace.NodeID]*peerpb.ReportRequest
	LeaderReports map[keyspace.PartitionID]*peerpb.ReplicaReport
}

// Overview describes the cluster. On a new controller it first waits for the nodes' reports.
func (c *Controller) Overview(ctx context.Context) (*Overview, error) {
	if err := c.term.awaitWarm(ctx); err != nil {
		return nil, err
	}
	o := &Overview{
		Controller: c.view.self,
		Reports:    map[keyspace.NodeID]*peerpb.ReportRequest{}, LeaderReports: map[keyspace.PartitionID]*peerpb.ReplicaReport{},
	}
	running := c.executor.Running()
	o.Snapshot, _ = c.snapshots.loaded()
	o.Running = running
	c.view.mu.Lock()
	defer c.view.mu.Unlock()
	o.State = c.view.state
	for node, last := range c.view.nodes.reports {
		o.Reports[node] = last.ReportRequest
	}
	for id, entry := range c.view.directory.entries {
		o.LeaderReports[id] = entry.report
	}
	return o, nil
}

// Owner returns the partition that owns an address.
func (o *Overview) Owner(address keyspace.Address) (placement.Partition, bool) {
	return slicex.Find(o.Partitions, func(p placement.Partition) bool { return p.Range.Contains(address) })
}

// IsLive reports whether a node is a member that is up.
func (o *Overview) IsLive(node keyspace.NodeID) bool { return isLive(o.Snapshot, node) }

// PartitionsOf returns the partitions that a tenant's range overlaps.
func (o *Overview) PartitionsOf(tenant keyspace.Tenant) []placement.Partition {
	r, all := keyspace.TenantRange(tenant), o.Partitions
	from := sort.Search(len(all), func(i int) bool { return all[i].Range.End > r.Start })
	to := sort.Search(len(all), func(i int) bool { return all[i].Range.Start >= r.End })
	return all[from:max(from, to)]
}

// HashOf returns one of a tenant's spans if the tenant has the hash layout, and otherwise nil.
func (o *Overview) HashOf(tenant keyspace.Tenant) *keyspace.Span {
	if spans, gaps := spansOf(o.PartitionsOf(tenant), tenant); len(gaps) == 0 {
		return &spans[0]
	}
	return nil
}
