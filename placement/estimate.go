package placement

import (
	"math"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
)

// What a write costs, in reads. A follower does about two thirds of a leader's work.
const (
	leaderWriteCost   = 3
	followerWriteCost = 2
)

const (
	// An estimate averages over most of the time that the load has held, up to this.
	longestAverage = 10 * time.Second
	// A load that is off its estimate by a factor of two for this long is a new load.
	// Each time that happens it takes twice as long, so that a load that swings to
	// and fro ends up averaged. One swing is forgotten with every swingMemory.
	surpriseTime = time.Second
	maxSwings    = 3
	swingMemory  = 15 * time.Second
)

// load is the heat that a partition's own nodes have to serve.
type load struct{ reads, writes float64 }

func (l load) sum() float64         { return l.reads + l.writes }
func (l load) times(f float64) load { return load{l.reads * f, l.writes * f} }

// work is a node's load by two measures, which are both kept even.
type work [2]float64

type measure int

const (
	// answered is the heat of the requests that the node answers.
	answered measure = iota
	// spent weighs writes by their cost, and includes those that it only replicates.
	spent
)

func (w work) plus(v work) work     { return work{w[0] + v[0], w[1] + v[1]} }
func (w work) times(f float64) work { return work{w[0] * f, w[1] * f} }

func (p *part) workOn(voter *node) work { return p.workAs(voter == p.leader) }

func (p *part) workAs(leader bool) work {
	reads := 0.0
	switch {
	case p.spread:
		reads = p.load.reads / float64(len(p.voters))
	case leader:
		reads = p.load.reads
	}
	if leader {
		return work{reads + p.load.writes, reads + leaderWriteCost*p.load.writes}
	}
	return work{reads, reads + followerWriteCost*p.load.writes}
}

// estimate smooths a partition's load. It holds a share of the cluster's heat and
// not a rate: when callers wait for their replies, every rate rises as a bottleneck
// is cured, and only the shares stay put.
type estimate struct {
	share load
	// heat is the last one reported, with the reads of spread keys.
	heat float64
	// settled says that reports cover only the time since the range last changed.
	settled bool
	// blind says that the leader has no fresh report.
	blind bool
	// steadySince is when this load began, and surprisedAt when reports left it.
	steadySince, surprisedAt time.Time
	swings                   float64
}

func (c *pass) estimateLoad() {
	ofKeys := c.readsOfSpreadKeys()
	total := float64(c.Load.Total.Heat())
	for _, p := range c.parts {
		reported, ok := c.Load.Reported(p.Leader)
		if p.blind = !ok; p.blind {
			total += p.heat
		} else if !p.settled && reported.Sub(p.changedAt) >= hotspot.RecentWindow {
			p.settled, p.steadySince = true, c.Now
		}
	}
	before := c.memory.total
	c.memory.total += (total - before) * min(1, c.elapsed.Seconds())

	for _, p := range c.parts {
		if !p.blind {
			t := c.Load.Partition(p.ID).Traffic
			p.heat = float64(t.Heat())
			seen := load{max(0, servedReads(t)-ofKeys[p]), float64(t.WriteHeat()) - t.Summed}
			c.update(&p.estimate, seen, total, before)
			p.pool.reported += seen.sum() + ofKeys[p]
		}
		p.load = p.share.times(c.memory.total)
	}
	if total > 0 {
		c.keyReads *= c.memory.total / total
	}
}

func servedReads(t hotspot.Traffic) float64 { return float64(t.ReadHeat()) - t.Absorbed }

// update takes in what was seen, out of a total that used to be usual.
func (c *pass) update(e *estimate, seen load, total, usual float64) {
	if total == 0 {
		return
	}
	e.swings = max(0, e.swings-c.elapsed.Seconds()/swingMemory.Seconds())
	expected := e.share.sum() * total
	most, gap := max(expected, seen.sum()), math.Abs(expected-seen.sum())
	switch surprised := e.settled && gap > most/2 && gap > 4*math.Sqrt(most*c.grain()); {
	case !surprised:
		e.surprisedAt = time.Time{}
	case e.surprisedAt.IsZero():
		e.surprisedAt = c.Now
	case c.since(e.surprisedAt) >= surpriseTime<<int(math.Ceil(e.swings)):
		// A new incident is not held to the patience that the last one earned.
		if e.swings == 0 && seen.sum()-expected > total/2 {
			for _, n := range c.nodes {
				n.strikes = 0
			}
		}
		e.surprisedAt, e.steadySince, e.swings = time.Time{}, c.Now, min(e.swings+1, maxSwings)
	}
	if usual < total/4 { // what a nearly idle cluster did says nothing of this load
		e.steadySince = c.Now
	}

	weight := 1.0
	if over := min(c.since(e.steadySince)*3/4, longestAverage); e.settled && over > c.elapsed {
		// Shares of a lull, such as an election causes, count for as little as it carried.
		fresh := c.elapsed.Seconds() / over.Seconds()
		weight = fresh * total / (fresh*total + (1-fresh)*usual)
	}
	e.share.reads += (seen.reads/total - e.share.reads) * weight
	e.share.writes += (seen.writes/total - e.share.writes) * weight
}
