package node

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
)

// scrapePatience is how long a scrape waits for a controller that has only just begun.
const scrapePatience = time.Second

func (n *Node) readMetrics() metrics.Node {
	read := metrics.Node{Ready: n.Ready(), Store: n.store}
	if n.certs != nil {
		read.CertificateExpiry = n.certs.Expiry()
	}
	m := n.member.Load()
	if m == nil {
		return read
	}
	ctx, cancel := context.WithTimeout(n.serving, scrapePatience)
	defer cancel()
	_, stopped := m.host.Quarantine().Replicas()
	read.Member = &metrics.Member{
		Cluster: keyspace.ClusterID(n.identity.get().GetClusterId()), ID: m.id, Requests: m.gateway.Requests(), Admission: m.gateway.Admitter().Gauges(),
		Replicas: m.host.Statuses(), Counters: m.host.Counters(), Peers: m.transport.Peers(),
		Quarantined: len(stopped), Scrubbed: m.admin.Scrubbed(), ActiveVersion: m.version.Protocol(), WallAhead: m.clock.Wall().Sub(m.clock.Now()),
		InTouch: m.agent.InTouch(), Controller: m.admin.Metrics(ctx),
	}
	return read
}
