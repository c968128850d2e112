package partition

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
)

// Status describes one replica.
type Status struct {
	keyspace.Route
	Leading         bool
	Frozen, Merging bool
	applied         keyspace.Index

	// The rest is known to leaders only.

	// SizeBytes counts keys and values, with an allowance for the writes since they
	// were last counted.
	SizeBytes, Keys int64
	// Middle divides the bytes in two. It is empty if no address does.
	Middle keyspace.Address
	// Tenants are the largest, by name.
	Tenants []TenantSize
	// Lagging are the nodes whose replicas are unreachable or far behind.
	Lagging []keyspace.NodeID
	Salts   []Salt
}

type (
	// TenantSize is what one tenant has in one partition.
	TenantSize = maintenance.TenantSize
	// TenantSizes is what each tenant had in a partition when it was last counted. It never changes.
	TenantSizes = maintenance.TenantSizes
)

// TenantSizes returns the latest count of each of the partitions that the host leads. Each stays the same pointer
// until its partition is counted again.
func (h *Host) TenantSizes() []*TenantSizes {
	var all []*TenantSizes
	for _, r := range h.registry.all() {
		if r.Leading() {
			if s := r.sizes.Current(); s != nil {
				all = append(all, &s.ByTenant)
			}
		}
	}
	return all
}

// Statuses describes the replicas that have data, in the order of their ranges.
func (h *Host) Statuses() []Status {
	ranged := h.registry.current.Load().byRange
	statuses := make([]Status, 0, len(ranged))
	for _, entry := range ranged {
		statuses = append(statuses, entry.replica.status())
	}
	return statuses
}

func (r *Replica) status() Status {
	state := r.state.Load()
	status := Status{Route: r.Route(), applied: state.Applied, Frozen: state.Frozen != nil, Merging: state.Merging != nil}
	if status.Leading = status.Leader == r.config.Node; status.Leading {
		status.Lagging, status.Salts = r.group.Followers.Lagging(), r.salts()
		if s := r.sizes.Current(); s != nil {
			status.SizeBytes, status.Keys, status.Middle, status.Tenants = r.sizes.Estimate(s), s.Keys, s.Middle, s.Largest
		}
	}
	return status
}

// Routes returns what this node's replicas know of their partitions.
func (h *Host) Routes() []keyspace.Route {
	var routes []keyspace.Route
	for _, entry := range h.registry.current.Load().byRange {
		routes = append(routes, entry.replica.Route())
	}
	return routes
}

// Counters count what a host has done since it was opened.
type Counters struct {
	// Snapshots were installed; Truncations shortened a log; FollowerReads were
	// answered by a replica that did not lead.
	Snapshots, Truncations, FollowerReads uint64
}

// Counters returns the present counts.
func (h *Host) Counters() Counters {
	return Counters{Snapshots: h.installer.installed.Load(), Truncations: h.maintainer.truncations.Load(), FollowerReads: h.followerReads.Load()}
}
