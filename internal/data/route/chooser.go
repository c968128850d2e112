package route

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// spreadLife is how long a client goes by one hint that a partition's reads are spread.
const spreadLife = 2 * time.Second

var (
	noNode = operation.Refusal(pb.Code_CODE_UNREACHABLE, "no node can be reached")
	// linearizable is a max_staleness of zero.
	linearizable = new(int64)
)

// chooser is where a client sends each attempt. Any node takes any operation, so a
// poor choice costs only a hop.
type chooser struct {
	*Router
	endpoints *endpoints
	// spread maps the partitions whose reads are spread to the uptime until which.
	spread sync.Map
	// anySpread is the latest of those uptimes, or 0 if there are none.
	anySpread atomic.Int64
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
	route := c.Directory().Find(at)
	node := c.choose(route, op, tries)
	switch {
	case node == 0:
		c.Refresh()
		done(c.whyNone())
	case operation.IsWrite(op):
		c.send(node, op, done)
	default:
		c.send(node, op, func(result *pb.Result) {
			if result.Hint != nil {
				c.followHint(at.Address, route, result.Hint)
			}
			done(result)
		})
	}
}

func (c *chooser) choose(route *keyspace.Route, op *peerpb.Op, tries int) keyspace.NodeID {
	if route == nil {
		return c.anyOf(c.endpoints.nodes())
	}
	if tries == 0 && !operation.IsWrite(op) && c.spreads(route.ID) {
		return c.lessLoaded(route.Voters())
	}
	if tries == 0 && c.hotWrites.funnels(op) {
		if node := c.funnel(route.Leader); node != 0 {
			return node
		}
	}
	// If the leader keeps failing us, another node may know better, or reach it.
	if (tries < 2 || tries%2 == 1) && c.usable(route.Leader) {
		return route.Leader
	}
	if node := c.anyOf(route.Voters()); node != 0 && tries%4 != 0 {
		return node
	}
	return c.anyOf(c.endpoints.nodes())
}

// funnel returns this client's node for funnelled writes. Keeping to one keeps its batches
// large, and leaving the leader out leaves it to apply them.
func (c *chooser) funnel(leader keyspace.NodeID) keyspace.NodeID {
	var best keyspace.NodeID
	var bestScore uint64
	for _, node := range c.endpoints.nodes() {
		if score := mix(c.writer.id + uint64(node)); node != leader && score >= bestScore && c.usable(node) {
			best, bestScore = node, score
		}
	}
	return best
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// anyOf returns one of the nodes that seems to work, or 0.
func (c *chooser) anyOf(nodes []keyspace.NodeID) keyspace.NodeID {
	for i, first := 0, rand.IntN(max(len(nodes), 1)); i < len(nodes); i++ {
		if node := nodes[(first+i)%len(nodes)]; c.usable(node) {
			return node
		}
	}
	return 0
}

// lessLoaded picks at random, unless a second pick has been answering twice as fast.
// Always taking the faster would pile reads onto the leader, which saves a hop.
func (c *chooser) lessLoaded(nodes []keyspace.NodeID) keyspace.NodeID {
	first, second := c.anyOf(nodes), c.anyOf(nodes)
	links := *c.links.Load()
	if a, b := links[first], links[second]; a != nil && b != nil && 2*b.latency.Load() < a.latency.Load() {
		return second
	}
	if first == 0 {
		return c.anyOf(c.endpoints.nodes())
	}
	return first
}

// whyNone blames the token only now that no node is left, since one that lags may not know a new one.
func (c *chooser) whyNone() *pb.Result {
	refusal := noNode
	for _, l := range *c.links.Load() {
		if why := l.down.Load(); why != nil && l.denied.Load() {
			return operation.Refusal(pb.Code_CODE_DENIED, why.Message)
		} else if why != nil {
			refusal = operation.Refusal(noNode.Code, noNode.Message+because(why))
		}
	}
	return refusal
}

// fetch reads a hot key from any node. The leader also serves all the other nodes' fetches,
// so it gets a smaller share.
func (c *chooser) fetch(op *peerpb.Op, done func(*pb.Result)) {
	node := c.lessLoaded(c.endpoints.nodes())
	if route := c.Directory().Find(operation.Position(op)); route != nil && node == route.Leader && rand.IntN(3) > 0 {
		node = c.lessLoaded(c.endpoints.nodes())
	}
	if node != 0 {
		c.send(node, op, done)
	} else {
		done(c.whyNone())
	}
}

func (c *chooser) followHint(address keyspace.Address, route *keyspace.Route, hint *pb.Hint) {
	if hint.SpreadKey && c.hot.add(address) {
		c.Refresh() // there may be nodes that this client has not needed so far
	}
	if hint.SpreadPartition && route != nil {
		until := c.uptime() + spreadLife
		if known, _ := c.spread.Load(route.ID); known == nil || until-known.(time.Duration) > spreadLife/4 {
			c.spread.Store(route.ID, until)
			c.anySpread.Store(int64(until))
		}
	}
}

func (c *chooser) spreads(id keyspace.PartitionID) bool {
	latest := time.Duration(c.anySpread.Load())
	if latest == 0 {
		return false
	}
	now := c.uptime()
	if now > latest {
		c.anySpread.Store(0)
		c.spread.Clear()
	}
	until, ok := c.spread.Load(id)
	return ok && now < until.(time.Duration)
}
