package node

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/admin"
	"github.com/heatsink-kv/heatsink/internal/data/txn"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/storage"
)

// scrapeTimeout is how long a scrape waits for a controller that has only just begun.
const scrapeTimeout = time.Second

func (n *Node) readMetrics() metrics.Node {
	read := metrics.Node{Ready: n.Ready(), Halted: n.recovery.Self.Reason() != "", Storage: storageMetrics(n.dir.Store), RESP: &n.respCounts}
	if read.Security = n.securityMetrics(); n.certs != nil {
		read.CertificateExpiry = n.certs.Expiry()
	}
	m := n.member.Load()
	if m == nil {
		return read
	}
	ctx, cancel := context.WithTimeout(n.serving, scrapeTimeout)
	defer cancel()
	admission := m.gateway.Admitter().Gauges()
	read.Member = &metrics.Member{
		Cluster: keyspace.ClusterID(n.dir.Identity.Get().GetClusterId()), ID: m.id, ActiveVersion: m.version.Protocol(), WallAhead: m.clock.Wall().Sub(m.clock.Now()),
		Requests: m.gateway.Requests(), Waiting: admission.Waiting, Throttles: admission.Throttles, Limits: admission.Limits,
		Raft: raftMetrics(m.host), Verified: m.checker.Compared(), InTouch: m.agent.InTouch(), Controller: admin.Monitor{Server: m.admin}.Metrics(ctx),
	}
	read.Member.Incarnation = m.gateway.Incarnation()
	read.Member.SpreadReflexes, read.Member.FunnelReflexes = m.gateway.Remedies().ReflexesBegun()
	read.Member.Transactions = transactionMetrics(m.gateway.Txns(), m.host.TxnStatus())
	read.Member.Watches = watchMetrics(m)
	read.Member.Stalls, read.Member.RoundTrips = m.stalls.Counts(), m.roundTrips.Counts(pinger{m.transport}.Peers())
	read.Member.FramesSent = m.transport.Frames()
	for _, peer := range m.transport.Peers() {
		if peer.Alive {
			read.Member.PeersUp++
			read.Member.SlowestRoundTrip = max(read.Member.SlowestRoundTrip, peer.RoundTrip)
		} else {
			read.Member.PeersDown++
		}
	}
	return read
}

func storageMetrics(store *storage.Store) metrics.Storage {
	disk, _ := store.Space.Usage() // zero means unknown
	engines, hits, misses := store.Stats()
	read := metrics.Storage{TotalBytes: disk.TotalBytes, FreeBytes: disk.FreeBytes, Stalled: store.Logs().Stalled(), CacheHits: hits, CacheMisses: misses}
	read.RecordCache = metrics.RecordCache(store.RecordCacheStats())
	read.LogSyncs = metrics.LogSyncs(store.Logs().SyncCounts())
	read.SyncDurations = store.Logs().SyncDurations()
	for _, engine := range engines {
		read.Engines = append(read.Engines, metrics.Engine(engine))
	}
	return read
}

func raftMetrics(host *partition.Host) metrics.Raft {
	counters := host.Counters()
	_, stopped := host.Quarantine().Replicas()
	read := metrics.Raft{Quarantined: len(stopped), Snapshots: counters.Snapshots, Truncations: counters.Truncations, FollowerReads: counters.FollowerReads, Elections: counters.Elections}
	for _, replica := range host.Statuses() {
		switch {
		case replica.Leading:
			read.Leaders++
			read.Lagging += len(replica.Lagging)
		case replica.Leader == 0:
			read.Leaderless++
		default:
			read.Followers++
		}
	}
	return read
}

func transactionMetrics(counts *txn.Counts, status partition.TxnStatus) metrics.Transactions {
	return metrics.Transactions{
		OnePartition: counts.OnePartition.Load(), Across: counts.Across.Load(), Unlogged: counts.Unlogged.Load(),
		Retries: counts.Retries.Load(), Aborts: counts.Aborts.Load(), Recoveries: counts.Recovered.Load(),
		Intents: status.Intents, Decisions: status.Decisions, WaitingWrites: status.WaitingWrites, Waited: status.Waited,
	}
}

func watchMetrics(m *member) metrics.Watches {
	s := m.watches.Status()
	return metrics.Watches{
		Watchers: s.Count, Partitions: s.Partitions, Lag: s.Lag, HeldBytes: s.HeldBytes, FeedBytes: m.host.FeedBytes(),
		Events: s.Events, Responses: s.Responses, CatchUps: s.CatchUps, Resets: s.Resets,
	}
}
