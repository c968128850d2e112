package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const tenant keyspace.Tenant = "shop"

// Named is traffic on keys outside the numbered ones, which may be bucketed or salted.
type Named struct {
	// Rate is in requests a second.
	Rate float64
	Kind pb.Kind
	Key  func(random *rand.Rand, now time.Time) string
	// Conflicts is the fraction of the requests whose if_version fails.
	Conflicts float64
	// Summed is how many Adds to a funnelled or salted key arrive as one.
	Summed int
}

// serveNamed runs one tick's requests in the order of their times, which sequences need.
func (c *Cluster) serveNamed() {
	total := slicex.Sum(c.Named, func(s Named) float64 { return s.Rate })
	draws := int(total * c.pace * tick.Seconds())
	for i := range draws {
		pick := c.random.Float64() * total
		for _, s := range c.Named {
			if pick -= s.Rate; pick < 0 {
				c.requestNamed(s, c.now().Add(tick*time.Duration(i)/time.Duration(draws)))
				break
			}
		}
	}
}

func (c *Cluster) requestNamed(s Named, now time.Time) {
	key := s.Key(c.random, now)
	home := c.homeOf(key)
	r := hotspot.Request{Address: home, Kind: s.Kind, Count: 1, Conflict: c.random.Float64() < s.Conflicts}
	salt, salted := c.salts[home]
	if s.Kind == pb.Kind_KIND_ADD && s.Summed > 1 && (salted || slices.Contains(c.funnelled, home)) {
		if c.random.IntN(s.Summed) > 0 {
			return
		}
		r.Count, r.Absorbed = s.Summed, s.Summed-1
	}
	stripe := func(i int) keyspace.Address {
		return keyspace.Encode(tenant, keyspace.FirstStripe+keyspace.Lane(i), []byte(key))
	}
	switch {
	case !salted:
	case s.Kind == pb.Kind_KIND_ADD:
		r.Address, r.Key = stripe(c.random.IntN(salt.Stripes)), home
	case s.Kind == pb.Kind_KIND_GET:
		for i := range salt.Stripes {
			c.execute(hotspot.Request{Address: stripe(i), Kind: s.Kind, Count: 1, Key: home, Part: true}, now)
		}
	default:
		delete(c.salts, home)
	}
	c.execute(r, now)
}

func (c *Cluster) execute(r hotspot.Request, now time.Time) {
	p := c.owner(r.Address)
	if p.Leader == 0 || c.Node(p.Leader).down {
		return
	}
	leader := c.Node(p.Leader)
	r.Partition = p.ID
	leader.detector.Observe(now, r)
	leader.answered++
	if r.Kind == pb.Kind_KIND_GET {
		leader.spend(1)
		return
	}
	leader.spend(leaderWriteCost)
	for _, replica := range p.Replicas {
		if replica.Node != p.Leader {
			c.Node(replica.Node).spend(followerWriteCost)
		}
	}
}

// gapAhead returns the range that a Bucket step hashes. A real leader first looks for the
// sequence's newest key, but the simulation stores no keys.
func gapAhead(p *partition, step placement.Step) keyspace.Range {
	gap := step.Within.Intersect(p.Range)
	if step.Later < step.Earlier {
		gap.End = step.Later
	} else {
		gap.Start = step.Later.Next()
	}
	return gap
}
