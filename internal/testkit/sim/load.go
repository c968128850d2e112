package sim

import (
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Key numbers the keys in their order, from 0 up to Keys.
type Key int64

// Keys is the size of the key space.
const Keys Key = 100_000_000

// address returns where the key is stored.
func (k Key) address() keyspace.Address { return k.of(tenant) }

func (k Key) of(tenant keyspace.Tenant) keyspace.Address {
	var name [16]byte
	digits := strconv.AppendInt(name[:0], int64(10*Keys+k), 10)
	digits[0] = 'k'
	return keyspace.Encode(tenant, 0, digits)
}

func (k Key) bound() keyspace.Address {
	switch k {
	case 0:
		return keyspace.UserRange.Start
	case Keys:
		return keyspace.UserRange.End
	}
	return k.address()
}

// keyAt returns the first key at or after an address, or Keys if there is none.
func keyAt(address keyspace.Address) Key {
	return Key(sort.Search(int(Keys), func(k int) bool { return Key(k).address() >= address }))
}

// Stream is one kind of traffic.
type Stream struct {
	// Rate is in requests a second.
	Rate float64
	Pick func(*rand.Rand) Key
	// Tenants, if there are any, share the stream evenly in place of the default tenant. They hold
	// no data, and make no scans.
	Tenants []keyspace.Tenant
	// Writes is the fraction of the requests that are puts.
	Writes     float64
	ValueBytes int
	// Inserts says that the puts are of new keys, which make partitions grow.
	Inserts bool
	// ScanKeys, if set, turns reads into scans of that many keys.
	ScanKeys Key
	// Absent says that the reads find nothing.
	Absent bool
	Caller string
	// Grain, if above 1, draws one request to stand for that many. It makes large
	// clusters quicker to simulate, and their figures noisier.
	Grain int
}

// Uniform picks evenly from [from, to).
func Uniform(from, to Key) func(*rand.Rand) Key {
	return func(r *rand.Rand) Key { return from + Key(r.Int64N(int64(to-from))) }
}

// one always picks the same key.
func one(key Key) func(*rand.Rand) Key { return Uniform(key, key+1) }

// zipf picks among n keys that are scattered over the key space, the i-th busiest
// with a chance in proportion to 1/i^exponent.
func zipf(n int, exponent float64) func(*rand.Rand) Key {
	upTo := make([]float64, n)
	sum := 0.0
	for i := range upTo {
		sum += math.Pow(float64(i+1), -exponent)
		upTo[i] = sum
	}
	return func(r *rand.Rand) Key { return Key(sort.SearchFloat64s(upTo, r.Float64()*sum)+1) * 61_803_399 % Keys }
}

// These are the simulation's costs, in reads. They differ a little from the planner's, because the
// planner has to work without knowing the true costs exactly.
const (
	leaderWriteCost   = 2.5
	followerWriteCost = leaderWriteCost * 2 / 3
	bytesPerRead      = 4096
)

// serve runs one tick's requests.
func (c *Cluster) serve() {
	c.serveNamed()
	for _, s := range c.Load {
		draws := s.Rate * c.pace * tick.Seconds() / float64(max(s.Grain, 1))
		for range int(draws + c.random.Float64()) {
			c.request(s)
		}
	}
	busiest := 0.0
	for _, n := range c.nodes {
		busiest, n.spentInTick = max(busiest, n.spentInTick), 0
	}
	if c.config.Capacity > 0 && busiest > 0 {
		c.pace = min(1, c.pace*c.config.Capacity*tick.Seconds()/busiest)
	}
}

func (c *Cluster) request(s Stream) {
	key, count := s.Pick(c.random), max(s.Grain, 1)
	r := hotspot.Request{Address: key.address(), Kind: pb.Kind_KIND_GET, Count: count, Bytes: count * s.ValueBytes, Caller: s.Caller, Absent: s.Absent}
	if len(s.Tenants) > 0 {
		r.Address = key.of(s.Tenants[c.random.IntN(len(s.Tenants))])
	}
	p := c.owner(r.Address)
	switch {
	case p.Leader == 0 || c.Node(p.Leader).down:
	case c.random.Float64() < s.Writes:
		r.Kind = pb.Kind_KIND_PUT
		c.answer(c.Node(p.Leader), p, r, leaderWriteCost)
		for _, replica := range p.Replicas {
			if replica.Node != p.Leader {
				c.Node(replica.Node).spend(followerWriteCost * weight(r))
			}
		}
		if s.Inserts {
			p.SizeBytes += int64(r.Bytes)
		}
	case s.ScanKeys > 0:
		r.Kind = pb.Kind_KIND_SCAN
		for end := min(key+s.ScanKeys, Keys); key < end; key = p.to {
			r.Address = key.address()
			p = c.owner(r.Address)
			r.ScanEnd = min(end, p.to).address()
			if p.Leader != 0 {
				c.answer(c.reader(p, ""), p, r, 1)
			}
		}
	default:
		c.answer(c.reader(p, r.Address), p, r, 1)
	}
}

// reader returns the node that answers a read.
func (c *Cluster) reader(p *partition, key keyspace.Address) *Node {
	n := c.Node(p.Leader)
	if slices.Contains(c.spreadKeys, key) {
		n = c.nodes[c.random.IntN(len(c.nodes))]
	} else if slices.ContainsFunc(c.spreadRanges, p.Range.Overlaps) {
		n = c.Node(p.Replicas[c.random.IntN(len(p.Replicas))].Node)
	}
	if n.down {
		return c.Node(p.Leader)
	}
	return n
}

func weight(r hotspot.Request) float64 { return float64(r.Count) + float64(r.Bytes)/bytesPerRead }

func (c *Cluster) answer(n *Node, p *partition, r hotspot.Request, cost float64) {
	r.Partition = p.ID
	n.detector.Observe(c.now().Add(tick/2), r)
	n.answered += weight(r)
	n.spend(cost * weight(r))
}

func (n *Node) spend(cost float64) {
	n.spent += cost
	n.spentInTick += cost
}
