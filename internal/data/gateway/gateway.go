// Package gateway is the request pipeline of a node, beneath its front ends. It checks, authorizes
// and admits what clients send, and gets each operation to a local replica or forwards it, once.
// It also counts the heat, and carries out the remedies that need no rearranging: spreading reads
// and funnelling writes. It knows no protocol that clients speak.
package gateway

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/txn"
	"github.com/heatsink-kv/heatsink/internal/data/watch"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/observe/slow"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The cache of hot keys, and operations that wait to be admitted, may each take one part in
// this many of the node's memory.
const (
	cacheShare   = 32
	waitingShare = 24
)

// Config is what a gateway is made of.
type Config struct {
	Cluster     keyspace.ClusterID
	Incarnation keyspace.Incarnation
	Node        keyspace.NodeID
	Host        *partition.Host
	Router      *route.Router
	Transport   *transport.Transport
	Clock       *clock.Clock
	Detector    *hotspot.Detector
	Meter       *usage.Meter
	Version     *version.Active
	Watches     *watch.Hub
	MemoryBytes int64
	// CPUWait says how long work has waited for a CPU since the last call.
	CPUWait func() time.Duration
	// Shortage is kept up to date by the gateway's admitter.
	Shortage *syncx.Shortage
	// Reached is told of each crash point. Only tests set it.
	Reached func(point string)
}

// Gateway is safe for concurrent use.
type Gateway struct {
	config Config
	ctx    context.Context
	cancel context.CancelFunc

	admitter *admission.Admitter
	requests metrics.Requests
	slow     slow.Log
	hot      *route.HotKeys
	remedies *RemedyTable
	txns     *txn.Coordinator
	work     WorkRouter
}

// New returns a gateway, and makes it the router's way to this node's replicas.
func New(config Config) *Gateway {
	g := &Gateway{config: config}
	g.work.gateway = g
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.hot = route.NewHotKeys(route.HotKeysConfig{Fetch: g.fetch, Now: config.Clock.Now, CacheBytes: int(config.MemoryBytes / cacheShare)})
	g.remedies = newRemedyTable(g.hot)
	g.admitter = admission.New(admission.Config{
		Node: config.Node, Peers: bucketOwners{config.Node, config.Transport}, Now: config.Clock.Now,
		CPUWait: config.CPUWait, Shortage: config.Shortage, QueueBytes: config.MemoryBytes / waitingShare, Stored: config.Host.Stored,
	})
	config.Host.SetQuotas(g.admitter.Quotas())
	g.txns = txn.New(txn.Config{Host: config.Host, Router: config.Router, Attempt: g.attempt, Clock: config.Clock, Reached: config.Reached})
	config.Router.SetLocal(config.Host, g.attempt, g.hot)
	g.txns.Start()
	config.Transport.ServeOps(g.serveForwarded)
	return g
}

// Cluster returns the id of the node's cluster.
func (g *Gateway) Cluster() keyspace.ClusterID { return g.config.Cluster }

// Incarnation returns which incarnation of its cluster the node is of.
func (g *Gateway) Incarnation() keyspace.Incarnation { return g.config.Incarnation }

// Now returns the cluster's time.
func (g *Gateway) Now() time.Time { return g.config.Clock.Now() }

// TakesCombined reports whether senders may combine their calls. A node of protocol 1 would neither hold
// such an operation to its limits nor keep the mark out of its log.
func (g *Gateway) TakesCombined() bool { return g.config.Version.Protocol() > version.First }

// Open returns a context that ends when the gateway is closed.
func (g *Gateway) Open() context.Context { return g.ctx }

// Map returns what this node knows of the members, and of the partitions within a range.
func (g *Gateway) Map(within keyspace.Range) *pb.MapResponse {
	c := g.config
	response := &pb.MapResponse{ClusterId: string(c.Cluster), Node: uint64(c.Node), Time: c.Clock.Now().UnixNano()}
	addresses := c.Transport.Addresses()
	for _, node := range slices.Sorted(maps.Keys(addresses)) {
		response.Nodes = append(response.Nodes, &pb.NodeAddress{Id: uint64(node), Address: addresses[node]})
	}
	c.Router.Learn(c.Host.Routes()...)
	for _, known := range c.Router.Directory() {
		if known.Range.Overlaps(within) {
			response.Routes = append(response.Routes, known.Proto())
		}
	}
	return response
}

// Admitter returns what decides which of clients' operations go ahead.
func (g *Gateway) Admitter() *admission.Admitter { return g.admitter }

// Remedies returns the remedies in force on this node.
func (g *Gateway) Remedies() *RemedyTable { return g.remedies }

// Work returns the way by which a front end's programs reach their keys' leaders.
func (g *Gateway) Work() *WorkRouter { return &g.work }

// Requests returns the counts of what clients have asked.
func (g *Gateway) Requests() *metrics.Requests { return &g.requests }

// Txns returns the counts of the transactions that this node has coordinated or finished.
func (g *Gateway) Txns() *txn.Counts { return g.txns.Counts() }

// Close ends all streams.
func (g *Gateway) Close() {
	g.cancel()
	g.admitter.Close()
	g.txns.Close()
}
