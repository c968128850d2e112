// Package partition runs a node's replicas. Each partition is one hashicorp/raft
// group that owns a range of addresses; it takes writes, answers linearizable
// reads, and splits, merges and changes its members when told to. It decides none
// of that itself, and does not route: what it does not own, it refuses.
//
// The log is replicated by package consensus.
//
// The package serves the rest of Heatsink and is of no use to applications.
package partition

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	"github.com/heatsink-kv/heatsink/partition/quota"
	"github.com/heatsink-kv/heatsink/storage"
)

// Config is what a host is made of.
type Config struct {
	Node      keyspace.NodeID
	Store     *storage.Store
	Transport *transport.Transport
	Clock     *clock.Clock
	// Version decides by which rules new entries are applied.
	Version *version.Active
	Logger  *slog.Logger
	// MemoryBytes is the node's whole budget, of which the queues take their share.
	MemoryBytes int64
	// ChangeAt takes a change to the leader of the partition that owns an address.
	ChangeAt func(context.Context, keyspace.Address, *peerpb.ChangeRequest) *peerpb.ChangeResponse
	// Suspicion is what the quarantine of the last host had.
	Suspicion Suspicion
	// Fatal stops the node, and does not return. It is given an entry that cannot be applied.
	Fatal func(error)
	// Reached is nil but in tests of crashes.
	Reached func(CrashPoint)
}

// Host is all replicas of one node. It is safe for concurrent use.
type Host struct {
	config  Config
	ctx     context.Context
	cancel  context.CancelFunc
	spawnMu sync.RWMutex // orders spawn before or after the end of ctx
	workers sync.WaitGroup

	// topology is held to change which replicas there are or what ranges they have,
	// on disk and in roster together. No two ranges overlap. Applying an entry may
	// take it, so only a replica that is empty or frozen for good is stopped under it.
	topology sync.Mutex
	roster   atomic.Pointer[roster]

	tuning       atomic.Pointer[Tuning]
	disk         atomic.Pointer[diskHealth]
	crampedUntil atomic.Int64 // the uptime before which no snapshot is taken in
	queuedBytes  atomic.Int64
	pinSessions  atomic.Int32
	consensus    *consensus.Node
	quotas       atomic.Pointer[quota.Quotas]
	tallySlots   wait.Semaphore
	quarantine   Quarantine
	scanSlots    wait.Semaphore
	receiveSlots wait.Semaphore
	sendRate     *rate.Limiter
	suspicion    wait.Signal // wakes the election watch
	saltNews     wait.Signal

	snapshots, truncations, followerReads atomic.Uint64
}

// Found makes a store the only replica of a new cluster's partitions, unless it
// has been already.
func Found(store *storage.Store, node keyspace.NodeID) {
	const first keyspace.ReplicaID = 1
	ranges := map[keyspace.PartitionID]keyspace.Range{keyspace.SystemPartition: keyspace.SystemRange, keyspace.FirstPartition: keyspace.UserRange}
	for id, r := range ranges {
		if !slices.Contains(store.Replicas(), id) && !store.Buried(id, first) {
			d := keyspace.Descriptor{ID: id, Range: r, Epoch: 1, Replicas: []keyspace.Replica{{Node: node, ID: first}}}
			fsm.New(store, first, fsm.Newborn(d)).Commit(true)
		}
	}
}

// Open starts the replicas that the store holds.
func Open(config Config) *Host {
	config.MemoryBytes = cmp.Or(config.MemoryBytes, 768<<20)
	h := &Host{
		config:       config,
		tallySlots:   make(wait.Semaphore, maxTallyCounts),
		scanSlots:    make(wait.Semaphore, maxScans),
		receiveSlots: make(wait.Semaphore, maxSnapshots),
		sendRate:     rate.NewLimiter(rate.Inf, snapshotBurstBytes),
		saltNews:     wait.NewSignal(),
		suspicion:    wait.NewSignal(),
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.consensus = &consensus.Node{
		ID: config.Node, Store: config.Store, Network: config.Transport, Clock: config.Clock,
		Stalled: h.stalled, Spawn: h.spawn, SnapshotSlots: make(wait.Semaphore, maxSnapshots),
		BeforeAppend: func() { h.reached(beforeAppend) }, AfterAppend: func() { h.reached(afterAppend) },
	}
	h.quarantine.host = h
	h.quarantine.suspicion.Store(&config.Suspicion)
	h.Tune(Tuning{})
	h.publish(nil)
	h.watchDisk()
	config.Store.DropLogs()

	// A replica may apply a split before the last one has started.
	h.topology.Lock()
	replicas := map[keyspace.PartitionID]*Replica{}
	for _, id := range config.Store.Replicas() {
		replicas[id] = h.start(h.load(id))
	}
	h.publish(replicas)
	h.topology.Unlock()
	h.quarantine.raise(func(*Suspicion) {})
	config.Transport.SetHandler(inbox{h})
	h.spawn(h.watchLeaders)
	h.every(truncateInterval, h.truncateLogs)
	h.every(sweepInterval, h.sweep)
	h.every(surveyInterval, (&surveyor{host: h}).step)
	return h
}

// Close stops all replicas. Operations under way get their results first.
func (h *Host) Close() {
	h.spawnMu.Lock()
	h.cancel()
	h.spawnMu.Unlock()
	h.workers.Wait()
	// A split that is being applied may yet start a child.
	for last := (*roster)(nil); last != h.roster.Load(); {
		last = h.roster.Load()
		var stopping sync.WaitGroup
		for _, r := range last.byID {
			stopping.Go(r.stop)
		}
		stopping.Wait()
	}
}

// spawn runs work that Close waits for. Once the host is closing, it reports false.
func (h *Host) spawn(work func()) bool {
	h.spawnMu.RLock()
	defer h.spawnMu.RUnlock()
	if h.ctx.Err() != nil {
		return false
	}
	h.workers.Go(work)
	return true
}

func (h *Host) every(interval time.Duration, work func()) {
	h.spawn(func() {
		for syncx.Sleep(h.ctx, interval) {
			work()
		}
	})
}

func (h *Host) now() storage.Timestamp { return storage.Timestamp(h.config.Clock.Now().UnixNano()) }

func (h *Host) load(id keyspace.PartitionID) *fsm.Machine {
	view := h.config.Store.View()
	defer view.Close()
	return fsm.Load(h.config.Store, view, id)
}
