// Package route gets an operation to its partition and a definite answer back. It
// keeps the map, one batched stream to each node, and the numbering that makes a
// retried write safe. The Go client and the nodes both use it.
package route

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const tickInterval = 250 * time.Millisecond

// Attempt sends an operation once and calls done with the result: exactly once, and
// perhaps before it returns. done must not block, nor change the result.
type Attempt func(op *peerpb.Op, done func(*pb.Result))

// network is how a router reaches the nodes: as a client, or as one of them.
type network interface {
	// alive is false for a node that is known to be down.
	alive(keyspace.NodeID) bool
	open(context.Context, keyspace.NodeID) (opStream, error)
	// maps returns a way to ask each node for its map.
	maps() []mapFetch
	// now is the cluster's time, and heard takes a reading of it from a reply.
	now() time.Time
	heard(time.Time)
	close()
}

type (
	opStream = grpc.BidiStreamingClient[peerpb.OpBatch, pb.StreamResponse]
	mapFetch func(context.Context) (*pb.MapResponse, error)
)

// Router is safe for concurrent use.
type Router struct {
	network network
	// members is the network on a node, and nil in a client.
	members *members
	// wired is closed once attempt and the fields above are set for good.
	wired chan struct{}
	// attempt is one try of Do. tries counts those before it.
	attempt func(op *peerpb.Op, tries int, done func(*pb.Result))
	started time.Time

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	writer    writer
	hot       *HotKeys
	hotWrites hotWrites
	budget    budget
	gates     gates
	lingering atomic.Int32 // callers' calls that have failed twice, and are being retried
	anySpans  atomic.Bool  // spares most clusters a search for each operation
	directory atomic.Pointer[keyspace.Directory]
	refreshes chan struct{}
	refreshed atomic.Pointer[chan struct{}] // closed when the next refresh ends

	// mu is held to replace directory or links, and to start a link.
	mu    sync.Mutex
	links atomic.Pointer[map[keyspace.NodeID]*link]
}

func newRouter(n network) *Router {
	r := &Router{network: n, started: time.Now(), writer: newWriter(), refreshes: make(chan struct{}, 1), wired: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.directory.Store(new(keyspace.Directory))
	r.links.Store(&map[keyspace.NodeID]*link{})
	r.refreshed.Store(new(make(chan struct{})))
	r.workers.Go(r.refreshLoop)
	r.workers.Go(r.watchLinks)
	return r
}

// Close ends all streams. Operations under way fail.
func (r *Router) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.workers.Wait()
	r.network.close()
}

func (r *Router) uptime() time.Duration { return time.Since(r.started) }

// link returns the link to a node, or nil once the router is closed.
func (r *Router) link(node keyspace.NodeID) *link {
	if l := (*r.links.Load())[node]; l != nil {
		return l
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	links := *r.links.Load()
	if links[node] == nil && r.ctx.Err() == nil {
		links = maps.Clone(links)
		links[node] = newLink(r, node)
		r.workers.Go(links[node].run)
		r.links.Store(&links)
	}
	return links[node]
}

func (r *Router) send(node keyspace.NodeID, op *peerpb.Op, done func(*pb.Result)) {
	if l := r.link(node); l != nil {
		l.send(op, done)
	} else {
		done(closed)
	}
}

// usable reports whether a node is worth trying.
func (r *Router) usable(node keyspace.NodeID) bool {
	l := (*r.links.Load())[node]
	return node != 0 && r.network.alive(node) && (l == nil || l.usable())
}

func (r *Router) watchLinks() {
	for syncx.Sleep(r.ctx, tickInterval) {
		for _, l := range *r.links.Load() {
			l.watch()
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// awaitWiring reports false if the router was closed first. A node's replicas start
// before its data path does, and may at once need the router.
func (r *Router) awaitWiring() bool {
	select {
	case <-r.wired:
		return true
	case <-r.ctx.Done():
		return false
	}
}
