package partition

import (
	"sync"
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

// summaries keeps what the host reports of each replica, so that a report need not ask the idle ones.
type summaries struct {
	mu       sync.Mutex
	replicas rota[summary]
}

// summary is handed out in parts, so its slices are never changed.
type summary struct {
	Status
	time       storage.Timestamp
	clockEpoch clock.Epoch
	// leading is set even if the replica has no majority, unlike Status.Leading.
	leading bool
	count   *maintenance.Count
	salts   []Salt
}

// eachSummary visits the replicas that have data, in the order of their ranges.
func (h *Host) eachSummary(visit func(*summary)) {
	h.summaries.mu.Lock()
	defer h.summaries.mu.Unlock()
	replicas := &h.summaries.replicas
	replicas.visit(h.shared, func(r *Replica, kept *summary) time.Duration {
		state := r.state.Load()
		*kept = summary{Status: r.status(), time: state.Time, clockEpoch: state.ClockEpoch, leading: r.Leading(), count: r.sizes.Current(), salts: r.salts()}
		return restIf(kept.Leader != 0 && len(kept.Lagging) == 0)
	})
	for i := range replicas.set.byRange {
		visit(&replicas.places[i].kept)
	}
}

// TenantSizes returns the latest count of each of the partitions that the host leads. Each stays the same pointer
// until its partition is counted again.
func (h *Host) TenantSizes() (all []*TenantSizes) {
	h.eachSummary(func(s *summary) {
		if s.count != nil && s.leading {
			all = append(all, &s.count.ByTenant)
		}
	})
	return all
}

// News receives when a partition that the host leads has a new descriptor, term or salt, or its first
// size estimate. It has one reader.
func (h *Host) News() <-chan struct{} { return h.news }

// Statuses describes the replicas that have data, in the order of their ranges.
func (h *Host) Statuses() []Status {
	statuses := make([]Status, 0, len(h.registry.all()))
	h.eachSummary(func(s *summary) { statuses = append(statuses, s.Status) })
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
	routes := make([]keyspace.Route, 0, len(h.registry.all()))
	h.eachSummary(func(s *summary) { routes = append(routes, s.Route) })
	return routes
}

// Counters count what a host has done since it was opened.
type Counters struct {
	// Snapshots were installed; Truncations shortened a log; FollowerReads were
	// answered by a replica that did not lead.
	Snapshots, Truncations, FollowerReads uint64
	// Elections were won by one of the replicas.
	Elections uint64
}

// Counters returns the present counts.
func (h *Host) Counters() Counters {
	return Counters{Snapshots: h.snapshots.Load(), Truncations: h.truncations.Load(), FollowerReads: h.followerReads.Load(), Elections: h.elections.Load()}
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
	h.eachSummary(func(s *summary) {
		if s.leading {
			salts = append(salts, s.salts...)
		}
	})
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
	h.eachSummary(func(s *summary) {
		if now.Settled && s.clockEpoch <= now.Epoch {
			ahead = max(ahead, time.Unix(0, int64(s.time)).Sub(now.Time))
		}
	})
	return ahead
}
