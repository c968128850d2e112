package metrics

import (
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/histogram"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// Node is what one scrape reads.
type Node struct {
	Ready bool
	// Halted is set while the node waits for a recovery to be finished.
	Halted bool
	// CertificateExpiry is zero without TLS.
	CertificateExpiry time.Time
	Security          Security
	Storage           Storage
	RESP              *RESP
	// Member is nil until the node belongs to a cluster.
	Member *Member
}

// Storage describes a node's disk and the Pebble instances on it.
type Storage struct {
	// TotalBytes and FreeBytes are 0 if the disk's size is not known.
	TotalBytes, FreeBytes  uint64
	Stalled                time.Duration
	Engines                []Engine
	CacheHits, CacheMisses int64
	RecordCache            RecordCache
	LogSyncs               LogSyncs
	SyncDurations          histogram.Counts
}

// LogSyncs counts the writes to the raft logs, and the syncs that they shared.
type LogSyncs struct{ Writes, Syncs int64 }

// RecordCache describes the cache of single records above Pebble.
type RecordCache struct{ Hits, Misses, Bytes int64 }

// Engine describes one Pebble instance.
type Engine struct {
	Engine                         string
	DiskBytes, CompactionDebtBytes uint64
	ReadAmplification              int
	Flushes, Compactions           int64
}

// Member holds the figures that only a member of a cluster has.
type Member struct {
	Cluster       keyspace.ClusterID
	ID            keyspace.NodeID
	ActiveVersion version.Protocol
	Incarnation   keyspace.Incarnation
	// WallAhead is how far the node's wall clock is ahead of the cluster's time.
	WallAhead time.Duration
	Requests  *Requests
	// These count what admission holds back, and the throttles and limits that it applies.
	Waiting, Throttles, Limits int
	// These count the remedies that the node has begun by itself.
	SpreadReflexes, FunnelReflexes uint64
	PeersUp, PeersDown             int
	FramesSent                     uint64
	SlowestRoundTrip               time.Duration
	RoundTrips                     map[keyspace.NodeID]histogram.Counts
	Stalls                         histogram.Counts
	Raft                           Raft
	Transactions                   Transactions
	Watches                        Watches
	// Verified counts the partitions that the node has compared in the background.
	Verified uint64
	// InTouch is set while a controller takes the node's reports.
	InTouch bool
	// Controller is nil unless the node runs it.
	Controller *Controller
}

// Raft counts a node's replicas by their state, and what they have done.
type Raft struct {
	Leaders, Followers, Leaderless, Quarantined int
	// Lagging counts other nodes' replicas, in the partitions that this node leads.
	Lagging                                          int
	Snapshots, Truncations, FollowerReads, Elections uint64
}

func (n Node) collect(out sink) {
	out.flag(describe("ready", "Whether the node can serve, as /readyz says."), n.Ready)
	out.flag(describe("recovery_halted", "Whether the node has halted for a recovery, and waits for it to be finished."), n.Halted)
	if !n.CertificateExpiry.IsZero() {
		out.gauge(describe("certificate_expiry_timestamp_seconds", "When the node's certificate runs out."), float64(n.CertificateExpiry.Unix()))
	}
	n.Security.collect(out)
	n.Storage.collect(out)
	if n.RESP != nil {
		n.RESP.collect(out)
	}
	if n.Member != nil {
		n.Member.collect(out)
	}
}

func (s Storage) collect(out sink) {
	if s.TotalBytes > 0 {
		out.gauge(describe("disk_size_bytes", "The size of the disk that holds the data directory."), float64(s.TotalBytes))
		out.gauge(describe("disk_free_bytes", "The free space on that disk."), float64(s.FreeBytes))
	}
	out.gauge(describe("disk_stall_seconds", "For how long log writes have waited with none finishing."), s.Stalled.Seconds())
	for _, e := range s.Engines {
		out.gauge(describe("storage_size_bytes", "The files of a Pebble instance.", "engine"), float64(e.DiskBytes), e.Engine)
		out.gauge(describe("storage_compaction_debt_bytes", "What a Pebble instance has yet to compact.", "engine"), float64(e.CompactionDebtBytes), e.Engine)
		out.gauge(describe("storage_read_amplification", "How many tables a read may have to look in.", "engine"), float64(e.ReadAmplification), e.Engine)
		out.counter(describe("storage_flushes_total", "Memtables written to disk.", "engine"), float64(e.Flushes), e.Engine)
		out.counter(describe("storage_compactions_total", "Compactions finished.", "engine"), float64(e.Compactions), e.Engine)
	}
	out.counter(describe("storage_cache_hits_total", "Blocks found in Pebble's cache."), float64(s.CacheHits))
	out.counter(describe("storage_cache_misses_total", "Blocks that had to be read from disk."), float64(s.CacheMisses))
	out.counter(describe("storage_record_cache_hits_total", "Records found in the record cache."), float64(s.RecordCache.Hits))
	out.counter(describe("storage_record_cache_misses_total", "Records that had to be looked up in Pebble."), float64(s.RecordCache.Misses))
	out.gauge(describe("storage_record_cache_bytes", "The memory that the record cache has taken."), float64(s.RecordCache.Bytes))
	out.counter(describe("raft_log_writes_total", "Appends and votes that were made durable."), float64(s.LogSyncs.Writes))
	out.counter(describe("raft_log_syncs_total", "Syncs of the raft logs, each of which serves all the writes that wait."), float64(s.LogSyncs.Syncs))
	out.histogram(describe("raft_log_sync_duration_seconds", "How long those syncs took."), s.SyncDurations)
}

func (m *Member) collect(out sink) {
	out.gauge(describe("node_info", "Which member of which cluster the node is.", "cluster_id", "node"), 1, string(m.Cluster), fmt.Sprint(m.ID))
	out.gauge(describe("active_version", "The protocol that the cluster uses, as far as the node knows."), float64(m.ActiveVersion))
	out.gauge(describe("incarnation", "Which incarnation of the cluster the node is of. It rises with each recovery."), float64(m.Incarnation))
	out.gauge(describe("clock_offset_seconds", "How far the node's wall clock is ahead of the cluster's time."), m.WallAhead.Seconds())
	if m.Requests != nil {
		m.Requests.collect(out)
	}
	out.gauge(describe("admission_waiting", "Operations that wait their turn, or that a throttle holds."), float64(m.Waiting))
	out.gauge(describe("admission_throttles", "Tenants, keys and callers that the node holds back for overloading it."), float64(m.Throttles))
	out.gauge(describe("admission_limits", "Operators' limits that the node applies."), float64(m.Limits))
	reflexes := describe("reflexes_total", "Times that the node began a remedy for a hot key by itself, without waiting for the controller.", "remedy")
	out.counter(reflexes, float64(m.SpreadReflexes), "spread-reads")
	out.counter(reflexes, float64(m.FunnelReflexes), "funnel-writes")
	peers := describe("peers", "Other members, by whether messages get through to them and back.", "state")
	out.gauge(peers, float64(m.PeersUp), "up")
	out.gauge(peers, float64(m.PeersDown), "down")
	out.counter(describe("peer_frames_sent_total", "Frames that the node has sent to its peers. Each is one batch of messages."), float64(m.FramesSent))
	out.gauge(describe("peer_round_trip_max_seconds", "The longest round trip to a peer that is up."), m.SlowestRoundTrip.Seconds())
	for peer, trips := range m.RoundTrips {
		out.histogram(describe("peer_round_trip_seconds", "How long a peer took to answer a ping. One is sent about every second.", "peer"), trips, fmt.Sprint(peer))
	}
	out.histogram(describe("scheduling_stall_seconds", "How late the node ran a timer that is due ten times a second."), m.Stalls)
	out.flag(describe("controller_reachable", "Whether a controller takes the node's reports."), m.InTouch)
	out.counter(describe("verified_partitions_total", "Partitions whose replicas the node has compared in the background, as the controller."), float64(m.Verified))
	m.Raft.collect(out)
	m.Transactions.collect(out)
	m.Watches.collect(out)
	if m.Controller != nil {
		m.Controller.collect(out)
	}
}

func (r Raft) collect(out sink) {
	replicas := describe("raft_replicas", "The node's replicas: leader, follower, or leaderless if it knows of no leader.", "role")
	out.gauge(replicas, float64(r.Leaders), "leader")
	out.gauge(replicas, float64(r.Followers), "follower")
	out.gauge(replicas, float64(r.Leaderless), "leaderless")
	out.gauge(describe("raft_quarantined_replicas", "Replicas that are stopped because they were rolled back or differ from the others."), float64(r.Quarantined))
	out.gauge(describe("raft_lagging_followers", "Replicas that are unreachable or far behind, in the partitions that the node leads."), float64(r.Lagging))
	out.counter(describe("raft_elections_won_total", "Times that one of the node's replicas became leader, by a failover, a transfer or a split."), float64(r.Elections))
	out.counter(describe("raft_snapshots_installed_total", "Snapshots that the node's replicas have installed."), float64(r.Snapshots))
	out.counter(describe("raft_log_truncations_total", "Times that a replica's log was shortened."), float64(r.Truncations))
	out.counter(describe("raft_follower_reads_total", "Reads answered by a replica that did not lead."), float64(r.FollowerReads))
}
