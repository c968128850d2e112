// Package route gets an operation to its partition and a definite answer back. The Go client and the
// nodes both use it. A Router has these parts:
//
//   - The Locator caches which partition owns each address, and which node leads it.
//   - The links keep one batched stream to each node.
//   - The retrier numbers a write and repeats its attempts, so that it is applied at most once.
//   - On a client, the chooser picks the node for each attempt. On a node, the gateway makes the
//     attempts, and the Forwarder takes them to other nodes.
//
// The Router itself knows where a key's data is: at its home, in a lane or in stripes.
package route

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Attempt sends an operation once. It calls done exactly once with the result, perhaps before it
// returns. The done function must not block, nor change the result.
type Attempt func(op *peerpb.Op, done func(*pb.Result))

// network is how a router reaches the nodes: as a client, or as one of them.
type network interface {
	// alive is false for a node that is known to be down.
	alive(keyspace.NodeID) bool
	open(context.Context, keyspace.NodeID) (opStream, error)
	// maps returns one function for each node, which asks that node for its map.
	maps() []mapFetch
	// now returns the cluster's time, and heard passes on the time that a reply gave.
	now() time.Time
	heard(time.Time)
	close()
}

type (
	opStream = grpc.BidiStreamingClient[peerpb.OpBatch, pb.StreamResponse]
	mapFetch func(context.Context) (*pb.MapResponse, error)
)

// Router carries out operations and scans. It is safe for concurrent use.
type Router struct {
	*Locator
	// Forwarder is nil in a client.
	*Forwarder
	*retrier
	links      *links
	hot        *HotKeys
	hotWrites  hotWrites
	increments increments
	txnKeys    popularKeys
	life       *lifetime
	network    network
}

func newRouter(n network, self keyspace.NodeID) *Router {
	life := &lifetime{started: time.Now(), wired: make(chan struct{})}
	life.ctx, life.cancel = context.WithCancel(context.Background())
	locator := startLocator(life, n)
	return &Router{
		Locator: locator, links: startLinks(life, n, locator, self), life: life, network: n,
		retrier: &retrier{life: life, network: n, locator: locator, writer: newWriter()},
	}
}

// Now returns the cluster's time, as well as the router knows it.
func (r *Router) Now() time.Time { return r.network.now() }

// Close ends all streams. Operations under way fail.
func (r *Router) Close() {
	r.life.mu.Lock()
	r.life.cancel()
	r.life.mu.Unlock()
	r.life.workers.Wait()
	r.network.close()
}

// lifetime starts and ends the goroutines of a router's parts together.
type lifetime struct {
	started time.Time
	// wired is closed once the router's parts are all set.
	wired chan struct{}
	// mu is held to cancel ctx, and to start a worker from a goroutine that is not one itself.
	mu      sync.Mutex
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

func (l *lifetime) uptime() time.Duration { return time.Since(l.started) }

// awaitWiring reports false if the router was closed first. It is needed because a node's replicas
// start before its gateway does, and may use the router at once.
func (l *lifetime) awaitWiring() bool {
	select {
	case <-l.wired:
		return true
	case <-l.ctx.Done():
		return false
	}
}
