package route

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A node checks a stream's token when the stream opens, and ends the stream when that secret ends. So when
// a client's token changes, it opens a second link to each node. Once the node has taken that link, new
// operations go there, and the first link ends when it has answered its own. No operation waits or is repeated.

// refusedInterval is how often a client whose token is being refused asks for another.
const refusedInterval = 100 * time.Millisecond

// Token returns a client's token if that may change, and otherwise nil.
func (r *Router) Token() *rpc.TokenSource { return r.links.token }

// TakesToken reports whether a node takes a client's present token.
func (r *Router) TakesToken(ctx context.Context, node keyspace.NodeID) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	e := r.network.(*endpoints)
	ctx, routing, err := e.routing(ctx, e.address(node))
	if err == nil {
		_, err = routing.Map(ctx, new(pb.MapRequest))
	}
	return err == nil
}

// followToken keeps the links on the token's latest secret, until the router is closed.
func (ls *links) followToken() {
	ctx := ls.life.ctx
	ls.life.workers.Go(func() { // apart from the rest, since asking may be slow
		for syncx.Sleep(ctx, rpc.TokenInterval) {
			ls.token.Refresh(ctx, 0)
		}
	})
	h := handover{links: ls, successors: map[keyspace.NodeID]*link{}}
	for syncx.Sleep(ctx, tickInterval) {
		h.retire() // first, so that a sender that has just picked a replaced link has a tick to use it
		h.replace()
	}
}

// handover holds the links that are not among the open ones. One goroutine owns it.
type handover struct {
	links *links
	// successors have yet to be taken by their nodes, and retiring have operations to answer.
	successors map[keyspace.NodeID]*link
	retiring   []*link
}

func (h *handover) replace() {
	for node, l := range h.links.open.Load() {
		next, secret := h.successors[node], l.taken.Load()
		switch outdated := secret != nil && *secret != h.links.token.Secret(); {
		case !outdated && next != nil: // the link has opened another stream by itself
			next.stop()
			delete(h.successors, node)
		case !outdated:
		case next == nil:
			h.successors[node] = h.links.run(node)
			h.successors[node].wake.Raise()
		case next.taken.Load() == nil:
			next.watch()
			next.wake.Raise()
		default:
			h.links.open.Change(func(open map[keyspace.NodeID]*link) { open[node] = next })
			delete(h.successors, node)
			h.retiring = append(h.retiring, l)
		}
	}
}

// retire ends the replaced links that have nothing left to do. An operation that still gets onto one is retried.
func (h *handover) retire() {
	h.retiring = slices.DeleteFunc(h.retiring, func(l *link) bool {
		l.watch()
		l.mu.Lock()
		defer l.mu.Unlock()
		idle := len(l.queue)+len(l.sent) == 0
		if idle {
			l.stop()
		}
		return idle
	})
}

// noteRefusal records whether a stream has ended because of its secret, and if so looks for a newer one.
func (l *link) noteRefusal(ctx context.Context, secret string, ended error) {
	maxAge := refusedInterval
	if l.taken.Swap(nil) != nil {
		maxAge = 0
	}
	if status.Code(ended) != codes.Unauthenticated {
		l.refused.Store(nil)
		return
	}
	l.token.Refresh(ctx, maxAge)
	l.refused.Store(&secret)
}

// denied reports whether the node has refused the client's present secret.
func (l *link) denied() bool {
	refused := l.refused.Load()
	return refused != nil && *refused == l.token.Secret()
}
