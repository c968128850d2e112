// Package partition runs a node's replicas. Each partition is one raft group that owns a range of
// addresses. It takes writes, answers linearizable reads, and splits, merges and changes its members
// when it is told to. It decides none of that itself, and it does not route: it refuses what it does
// not own.
//
// A Host holds one Replica for each partition on the node. A write goes from Replica.Submit to the
// writer (write.go), through the log (package consensus), and to the applier (apply.go), which runs it
// on the state machine (package fsm). A read goes to the reader (read.go), and a rearrangement to the
// changer (change.go).
//
// The package serves the rest of Heatsink and is of no use to applications.
package partition

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/checkpoint"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/snapshot"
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
	// Shortage, if set, says whether the node is short of CPU.
	Shortage *syncx.Shortage
	// ChangeAt takes a change to the leader of the partition that owns an address.
	ChangeAt func(context.Context, keyspace.Address, *peerpb.ChangeRequest) *peerpb.ChangeResponse
	// Suspicion is what the Quarantine of the node's previous host had found.
	Suspicion Suspicion
	// Fatal stops the node, and does not return. It is given an entry that cannot be applied.
	Fatal func(error)
	// Reached is nil except in tests of crashes.
	Reached func(CrashPoint)
}

func (c *Config) now() storage.Timestamp { return storage.Timestamp(c.Clock.Now().UnixNano()) }

// shared is the node's resources, which all parts of its host and of its replicas may use.
type shared struct {
	config                                           *Config
	tasks                                            *syncx.Tasks
	registry                                         registry
	disk                                             diskWatch
	reclaimer                                        reclaimer
	tuning                                           atomic.Pointer[Tuning]
	quotas                                           atomic.Pointer[quota.Quotas]
	deciders                                         atomic.Pointer[Deciders]
	lookupSlots                                      *semaphore.Weighted
	feedBytes                                        atomic.Int64
	queues                                           queueBudget
	tallySlots, scanSlots                            *semaphore.Weighted
	saltNews, news                                   syncx.Signal
	snapshots, truncations, followerReads, elections atomic.Uint64
	waits                                            waitCounts
}

// Host is all replicas of one node. It is safe for concurrent use.
type Host struct {
	*shared
	topology    *topology
	quarantine  *Quarantine
	inbox       *inbox
	installer   *installer
	consensus   *consensus.Node
	streams     *snapshot.Streams
	checkpoints *checkpoint.Node
	summaries   summaries
}

// Found makes a store the only replica of a new cluster's partitions, unless that was done before.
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
	h := newHost(&config)
	h.Tune(Tuning{})
	h.registry.publish(nil)
	h.disk.check()
	config.Store.DropLogs()
	h.topology.startStored()
	h.quarantine.raise(func(*Suspicion) {})
	config.Transport.SetHandler(h.inbox)
	h.tasks.Spawn(ticker{h.topology, h.inbox.linkLost}.run)
	maintainer{h.topology}.start()
	return h
}

// newHost puts the parts of a host together.
func newHost(config *Config) *Host {
	s := &shared{
		config: config, tasks: syncx.NewTasks(), disk: diskWatch{config: config}, queues: queueBudget{memoryBytes: cmp.Or(config.MemoryBytes, 768<<20)},
		tallySlots: semaphore.NewWeighted(maxTallyCounts), lookupSlots: semaphore.NewWeighted(maxLookups),
		scanSlots: semaphore.NewWeighted(maxScans), saltNews: syncx.NewSignal(), news: syncx.NewSignal(), reclaimer: reclaimer{due: syncx.NewSignal()},
	}
	h := &Host{shared: s, quarantine: &Quarantine{shared: s}}
	h.quarantine.suspicion.Store(&config.Suspicion)
	h.topology = &topology{shared: s, quarantine: h.quarantine, start: h.startReplica}
	h.inbox = &inbox{shared: s, topology: h.topology, linkLost: syncx.NewSignal()}
	h.consensus = &consensus.Node{
		ID: config.Node, Logs: config.Store.Logs(), Network: config.Transport, Clock: config.Clock, Shortage: config.Shortage,
		Stalled: h.disk.stalled, Spawn: h.tasks.Spawn, SnapshotSlots: semaphore.NewWeighted(snapshot.MaxAtOnce),
		BeforeAppend: func() { config.reached(beforeAppend) }, AfterAppend: func() { config.reached(afterAppend) },
	}
	h.streams = snapshot.NewStreams(snapshot.Config{
		Store: config.Store, Transport: config.Transport, Clock: config.Clock, Logger: config.Logger, Tasks: h.tasks,
		Sending: func() { config.reached(sendingSnapshot) }, Feed: s.exportFeed,
	})
	h.installer = &installer{shared: s, topology: h.topology, streams: h.streams}
	h.checkpoints = &checkpoint.Node{ID: config.Node, Store: config.Store, Tasks: h.tasks, Now: config.now, Leaders: h.registry.leadersForBackup}
	return h
}

// Close stops all replicas. Operations under way get their results first.
func (h *Host) Close() {
	h.tasks.Close()
	h.topology.stopAll()
}

// Find returns the local replica that holds a position, or nil.
func (h *Host) Find(p keyspace.Position) *Replica { return h.registry.find(p) }

// Learn deletes the replicas that some routes prove to be removed or merged away.
func (h *Host) Learn(routes []keyspace.Route) {
	replicas := h.registry.all()
	for _, route := range routes {
		if r := replicas[route.ID]; r != nil {
			h.topology.removeIfObsolete(r, route.Descriptor)
		}
		for _, r := range h.registry.overlapping(route.Descriptor) {
			h.topology.removeIfObsolete(r, route.Descriptor)
		}
	}
}

// SetQuotas has the host hold tenants to their storage limits.
func (h *Host) SetQuotas(quotas *quota.Quotas) { h.quotas.Store(quotas) }

// Stored returns what a tenant has in the partitions that the host leads. It marks those that it has
// yet to count, and begins to count them.
func (h *Host) Stored(account *quota.Account) (ranges []*peerpb.StoredRange) {
	homes := keyspace.HomesOf(account.Tenant())
	for _, r := range h.registry.all() {
		if stored := r.tallies.stored(account, homes); stored != nil {
			ranges = append(ranges, stored)
		}
	}
	return ranges
}
