// Package gateway is a node's data path. It serves the KV, Routing and Forwarding
// services, checks what clients send, and gets each operation to a local replica or
// forwards it, once. What comes from a client has to be allowed by its token, and
// admitted. The gateway also counts the heat, and carries out the remedies that need no
// rearranging: spreading reads and funnelling writes.
package gateway

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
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
	Node        keyspace.NodeID
	Host        *partition.Host
	Router      *route.Router
	Transport   *transport.Transport
	Clock       *clock.Clock
	Detector    *hotspot.Detector
	Meter       *usage.Meter
	MemoryBytes int64
}

// Gateway is safe for concurrent use.
type Gateway struct {
	config Config
	ctx    context.Context
	cancel context.CancelFunc

	admitter *admission.Admitter
	requests metrics.Requests
	hot      *route.HotKeys
	remedies atomic.Pointer[remedies]
}

// New returns a gateway, and makes it the router's way to this node's replicas.
func New(config Config) *Gateway {
	g := &Gateway{config: config}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.hot = route.NewHotKeys(route.HotKeysConfig{Fetch: g.fetch, Now: config.Clock.Now, CacheBytes: int(config.MemoryBytes / cacheShare)})
	g.remedies.Store(new(remedies))
	g.admitter = admission.New(admission.Config{
		Node: config.Node, Peers: keepers{config.Node, config.Transport}, Now: config.Clock.Now,
		CPUWait: admission.SchedulerWait(), QueueBytes: config.MemoryBytes / waitingShare, Stored: config.Host.Stored,
	})
	config.Host.SetQuotas(g.admitter.Quotas())
	config.Router.SetLocal(config.Host, g.attempt, g.hot)
	return g
}

// Register adds the data path's services to a server, which must be an ingress.Server or lead to one.
func (g *Gateway) Register(server grpc.ServiceRegistrar) {
	pb.RegisterKVServer(server, kvService{gateway: g})
	pb.RegisterRoutingServer(server, routingService{gateway: g})
	peerpb.RegisterForwardingServer(server, forwardingService{gateway: g})
}

// Admitter returns what decides which of clients' operations go ahead.
func (g *Gateway) Admitter() *admission.Admitter { return g.admitter }

// Requests returns the counts of what clients have asked.
func (g *Gateway) Requests() *metrics.Requests { return &g.requests }

// Close ends all streams.
func (g *Gateway) Close() {
	g.cancel()
	g.admitter.Close()
}
