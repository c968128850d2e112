package route

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// tickInterval is how often each link is checked for a node that has gone silent.
const tickInterval = 250 * time.Millisecond

// links holds the link to each node. It opens one when the first operation is sent there.
type links struct {
	life    *lifetime
	network network
	locator *Locator
	// token is nil unless the router is a client's whose token may change.
	token *rpc.TokenSource
	// self is 0 in a client.
	self keyspace.NodeID
	// takesCombined is set once a node has said that the cluster takes combined operations.
	takesCombined atomic.Bool
	// bottleneck is the id of the node that held up the callers at the last tick, or 0.
	bottleneck atomic.Uint64
	open       syncx.ReadMostly[keyspace.NodeID, *link]
}

func startLinks(life *lifetime, n network, locator *Locator, self keyspace.NodeID) *links {
	ls := &links{life: life, network: n, locator: locator, self: self}
	life.workers.Go(func() {
		waits := map[keyspace.NodeID]waited{}
		for syncx.Sleep(life.ctx, tickInterval) {
			for node, l := range ls.open.Load() {
				l.watch()
				waits[node] = l.takeWaited()
			}
			ls.bottleneck.Store(uint64(bottleneck(waits)))
		}
	})
	return ls
}

func (ls *links) send(node keyspace.NodeID, c call) {
	if ls.open.Load()[node] == nil {
		ls.start(node)
	}
	if l := ls.open.Load()[node]; l != nil {
		l.send(c)
	} else {
		c.done(closed)
	}
}

// start opens the link to a node, unless there is one or the router is closed.
func (ls *links) start(node keyspace.NodeID) {
	ls.life.mu.Lock()
	defer ls.life.mu.Unlock()
	if ls.open.Load()[node] == nil && ls.life.ctx.Err() == nil {
		l := ls.run(node)
		ls.open.Change(func(open map[keyspace.NodeID]*link) { open[node] = l })
	}
}

// run starts a link that nothing is sent on yet. The caller holds life.mu, or is one of its workers.
func (ls *links) run(node keyspace.NodeID) *link {
	ctx, stop := context.WithCancel(ls.life.ctx)
	l := &link{
		life: ls.life, network: ls.network, locator: ls.locator, takesCombined: &ls.takesCombined, token: ls.token,
		node: node, wake: syncx.NewSignal(), stop: stop, sent: map[uint64]call{},
	}
	ls.life.workers.Go(func() { l.run(ctx) })
	return l
}

// usable reports whether a node is worth sending to.
func (ls *links) usable(node keyspace.NodeID) bool {
	l := ls.open.Load()[node]
	return node != 0 && node != ls.self && ls.network.alive(node) && (l == nil || l.usable())
}

// anyOf returns one of the usable nodes at random, or 0.
func (ls *links) anyOf(nodes []keyspace.NodeID) keyspace.NodeID {
	for i, first := 0, rand.IntN(max(len(nodes), 1)); i < len(nodes); i++ {
		if node := nodes[(first+i)%len(nodes)]; ls.usable(node) {
			return node
		}
	}
	return 0
}
