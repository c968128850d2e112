package sim

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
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

// homeOf returns where a named key is stored.
func (c *Cluster) homeOf(key string) keyspace.Address {
	address := keyspace.Encode(tenant, 0, []byte(key))
	if span := c.owner(address).Spans.Find(keyspace.Position{Address: address}); span != nil {
		return keyspace.Encode(tenant, span.Lane([]byte(key)), []byte(key))
	}
	return address
}

// serveNamed runs one tick's requests in the order of their times, which sequences need.
func (c *Cluster) serveNamed() {
	total := 0.0
	for _, s := range c.Named {
		total += s.Rate
	}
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

func isAboutWrites(s placement.Step) bool {
	return s.Action == placement.FunnelWrites || s.Releases == placement.FunnelWrites || s.Action == placement.Salt || s.Action == placement.Unsalt
}

func (c *Cluster) checkAboutWrites(step placement.Step) error {
	_, salted := c.salts[step.Key]
	switch step.Action {
	case placement.Salt:
		return unless(!salted && step.Lanes >= 2 && step.Lanes <= keyspace.MaxStripes, "it cannot be salted so")
	case placement.Unsalt:
		return unless(salted && !c.salts[step.Key].ByOperator, "it has no salt of the planner's")
	default:
		return unless(slices.Contains(c.funnelled, step.Key) == (step.Action == placement.Release), "it changes nothing")
	}
}

func (c *Cluster) applyAboutWrites(step placement.Step) {
	switch step.Action {
	case placement.Salt:
		c.salt(step.Key, step.Lanes, false)
	case placement.Unsalt:
		delete(c.salts, step.Key)
	default:
		c.funnelled = with(c.funnelled, step.Key, step.Action == placement.FunnelWrites)
	}
}

// salt spreads a counter over stripes.
func (c *Cluster) salt(home keyspace.Address, stripes int, byOperator bool) {
	if c.salts == nil {
		c.salts = map[keyspace.Address]placement.SaltedKey{}
	}
	c.salts[home] = placement.SaltedKey{Address: home, Stripes: stripes, State: placement.Salted, ByOperator: byOperator}
}

func (c *Cluster) saltsIn(p *partition) []placement.SaltedKey {
	var salts []placement.SaltedKey
	for home, salt := range c.salts {
		if p.Range.Contains(home) {
			salts = append(salts, salt)
		}
	}
	slices.SortFunc(salts, func(a, b placement.SaltedKey) int { return cmp.Compare(a.Address, b.Address) })
	return salts
}

func checkBucket(p *partition, step placement.Step) error {
	if step.Later.Lane() != 0 || !p.Range.Contains(step.Later) || !step.Within.Contains(step.Later) || step.Earlier == step.Later {
		return errors.New("the sequence is not there")
	}
	return unless(len(p.Spans.Within(gapAhead(p, step))) == 0, "the range is bucketed already")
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

// bucket hashes a range of one partition over lanes.
func (c *Cluster) bucket(r keyspace.Range, lanes int, shardBy string) {
	p := c.owner(r.Start)
	p.Spans = p.Spans.With(keyspace.Span{Range: r, Lanes: lanes, ShardBy: shardBy})
	p.Epoch++
}
