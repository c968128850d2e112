package route

import (
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// spreadLife is how long a client follows one hint that a partition's reads are spread.
const spreadLife = 2 * time.Second

var (
	noNode = operation.Refusal(pb.Code_CODE_UNREACHABLE, "no node can be reached")
	// linearizable is a max_staleness of zero.
	linearizable = new(int64)
)

// chooser picks the node for each of a client's attempts. Any node takes any operation, so a poor
// choice costs only a hop.
type chooser struct {
	life      *lifetime
	locator   *Locator
	links     *links
	endpoints *endpoints
	hot       *HotKeys
	hotWrites *hotWrites
	// seed makes different clients pick different nodes for their funnelled writes.
	seed maphash.Seed
	// spreadUntil has the partitions whose reads are spread, each with the uptime at which its hint runs out.
	spreadUntil syncx.ReadMostly[keyspace.PartitionID, time.Duration]
}

func (c *chooser) attempt(op *peerpb.Op, tries int, done func(*pb.Result)) {
	at := operation.Position(op)
	if op.Kind == pb.Kind_KIND_GET && op.Generation == 0 {
		if c.hot.Read(at.Address, op, done) {
			return
		}
		// A node's cache knows nothing of this client's writes, so only the client's own
		// may answer. The operation is not changed, since a retry may find the key hot.
		op = &peerpb.Op{Kind: op.Kind, Tenant: op.Tenant, Lane: op.Lane, Key: op.Key, MaxStaleness: linearizable, Deadline: op.Deadline}
	}
	route := c.locator.Directory().Find(at)
	if len(op.Calls) > 0 {
		route = BestCoordinator(c.locator.Directory(), op)
	}
	node := c.choose(route, op, tries)
	switch {
	case node == 0:
		c.locator.Refresh()
		done(c.whyNone())
	case operation.IsWrite(op):
		c.links.send(node, call{op: op, done: done})
	default:
		// A retry goes by itself, since a limit may have refused it for being combined.
		c.links.send(node, call{op: op, mayJoin: tries == 0, done: func(result *pb.Result) {
			if result.Hint != nil {
				c.followHint(at.Address, route, result.Hint)
			}
			done(result)
		}})
	}
}

func (c *chooser) choose(route *keyspace.Route, op *peerpb.Op, tries int) keyspace.NodeID {
	if route == nil {
		return c.links.anyOf(c.endpoints.nodes())
	}
	if tries == 0 && !operation.IsWrite(op) && c.spreads(route.ID) {
		return c.lessLoaded(route.Voters())
	}
	if tries == 0 && len(op.Calls) == 0 && c.hotWrites.funnels(op) {
		if node := c.funnel(route.Leader); node != 0 {
			return node
		}
	}
	// If the leader keeps failing us, another node may know better, or reach it.
	if (tries < 2 || tries%2 == 1) && c.links.usable(route.Leader) {
		return route.Leader
	}
	if node := c.links.anyOf(route.Voters()); node != 0 && tries%4 != 0 {
		return node
	}
	return c.links.anyOf(c.endpoints.nodes())
}

// funnel returns the node that this client sends its funnelled writes to. Keeping to one node keeps the
// batches large. It is never the leader, which has enough to do applying them.
func (c *chooser) funnel(leader keyspace.NodeID) keyspace.NodeID {
	var best keyspace.NodeID
	var bestScore uint64
	for _, node := range c.endpoints.nodes() {
		if score := maphash.Comparable(c.seed, node); node != leader && score >= bestScore && c.links.usable(node) {
			best, bestScore = node, score
		}
	}
	return best
}

// lessLoaded picks at random, unless a second pick has been answering twice as fast.
// Always taking the faster would pile reads onto the leader, which saves a hop.
func (c *chooser) lessLoaded(nodes []keyspace.NodeID) keyspace.NodeID {
	first, second := c.links.anyOf(nodes), c.links.anyOf(nodes)
	links := c.links.open.Load()
	if a, b := links[first], links[second]; a != nil && b != nil && 2*b.latency.Load() < a.latency.Load() {
		return second
	}
	if first == 0 {
		return c.links.anyOf(c.endpoints.nodes())
	}
	return first
}

// whyNone says why no node is usable. A refused token is reported only here, once all nodes have
// failed, because a single node may just not have heard of a new token yet.
func (c *chooser) whyNone() *pb.Result {
	refusal := noNode
	for _, l := range c.links.open.Load() {
		if why := l.down.Load(); why != nil && l.denied() {
			return operation.Refusal(pb.Code_CODE_DENIED, why.Message)
		} else if why != nil {
			refusal = operation.Refusal(noNode.Code, noNode.Message+because(why))
		}
	}
	return refusal
}

func (c *chooser) fetch(op *peerpb.Op, done func(*pb.Result)) {
	var leader keyspace.NodeID
	if route := c.locator.Directory().Find(operation.Position(op)); route != nil {
		leader = route.Leader
	}
	if node := c.fetchFrom(leader); node != 0 {
		c.links.send(node, call{op: op, isFetch: true, done: done})
	} else {
		done(c.whyNone())
	}
}

// fetchFrom picks the node that answers a hot key's next fetch.
//
// Spreading the fetches relieves the key's leader, but costs all nodes together several times as much. So
// while the callers mostly wait for some other node, it would only take CPU from that one and its followers.
// The waiting at the leader counts too, which ends this once the leader is the slower.
func (c *chooser) fetchFrom(leader keyspace.NodeID) keyspace.NodeID {
	if slowest := keyspace.NodeID(c.links.bottleneck.Load()); slowest != 0 && slowest != leader && c.links.usable(leader) {
		return leader
	}
	// The leader also serves all the other nodes' fetches, so it gets a smaller share.
	node := c.lessLoaded(c.endpoints.nodes())
	if node == leader && rand.IntN(3) > 0 {
		node = c.lessLoaded(c.endpoints.nodes())
	}
	return node
}

func (c *chooser) followHint(address keyspace.Address, route *keyspace.Route, hint *pb.Hint) {
	if hint.SpreadKey && c.hot.add(address) {
		c.locator.discoverNodes()
	}
	if hint.SpreadPartition && route != nil {
		if now := c.life.uptime(); c.spreadUntil.Load()[route.ID] < now+spreadLife*3/4 {
			c.spreadUntil.Change(func(spread map[keyspace.PartitionID]time.Duration) {
				maps.DeleteFunc(spread, func(_ keyspace.PartitionID, until time.Duration) bool { return until < now })
				spread[route.ID] = now + spreadLife
			})
		}
	}
}

func (c *chooser) spreads(id keyspace.PartitionID) bool {
	until, hinted := c.spreadUntil.Load()[id]
	return hinted && c.life.uptime() < until
}
