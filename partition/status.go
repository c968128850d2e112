package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	"github.com/heatsink-kv/heatsink/storage"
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
func (h *Host) TenantSizes() (all []*TenantSizes) {
	for _, r := range h.registry.all() {
		if s := r.sizes.Current(); s != nil && r.Leading() {
			all = append(all, &s.ByTenant)
		}
	}
	return all
}

// News receives when a partition that the host leads has a new descriptor, term or salt, or its first
// size estimate. It has one reader.
func (h *Host) News() <-chan struct{} { return h.news }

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
	return Counters{Snapshots: h.snapshots.Load(), Truncations: h.truncations.Load(), FollowerReads: h.followerReads.Load()}
}

// Salt describes a counter that is salted, or on its way to or from that.
type Salt struct {
	// Address is the counter's home.
	Address    keyspace.Address
	Stripes    int
	Generation uint64
	Phase      peerpb.SaltRecord_Phase
	ByOperator bool
	// Interrupted says that a call that needed the exact value ended the salt, which
	// holds salting off until RestUntil.
	Interrupted bool
	RestUntil   time.Time
}

func (r *Replica) salts() []Salt {
	var salts []Salt
	for _, record := range r.state.Load().Salts {
		salts = append(salts, Salt{
			Address: keyspace.Address(record.Address), Stripes: int(record.Stripes), Generation: record.Generation, Phase: record.Phase,
			ByOperator: record.ByOperator, Interrupted: record.RestUntil != 0, RestUntil: time.Unix(0, record.RestUntil),
		})
	}
	return salts
}

// Salts returns the salted counters of the partitions that this node leads.
func (h *Host) Salts() []Salt {
	var salts []Salt
	for _, r := range h.registry.all() {
		if r.Leading() {
			salts = append(salts, r.salts()...)
		}
	}
	return salts
}

// SaltNews receives when Salts may have changed. It has one reader.
func (h *Host) SaltNews() <-chan struct{} { return h.saltNews }

// LatestTime returns the latest time that any replica in a store has applied, or 0, and its epoch.
func LatestTime(store *storage.Store) (latest storage.Timestamp, epoch clock.Epoch) {
	view := store.View()
	defer view.Close()
	for _, id := range store.Replicas() {
		stored, _ := view.Replica(id)
		if state := fsm.StateFrom(stored.GetState()); state.ClockEpoch > epoch || state.ClockEpoch == epoch && state.Time > latest {
			latest, epoch = state.Time, state.ClockEpoch
		}
	}
	return latest, epoch
}

// TimeAhead returns how far the latest time in any replica is ahead of the cluster's clock.
func (h *Host) TimeAhead() (ahead time.Duration) {
	now := h.config.Clock.Read()
	for _, r := range h.registry.all() {
		if state := r.state.Load(); now.Settled && state.ClockEpoch <= now.Epoch {
			ahead = max(ahead, time.Unix(0, int64(state.Time)).Sub(now.Time))
		}
	}
	return ahead
}
