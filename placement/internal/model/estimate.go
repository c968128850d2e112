package model

import (
	"math"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
)

const (
	// An estimate averages over most of the time that the load has held, up to longestAverage.
	longestAverage = 10 * time.Second
	// A load that differs from its estimate by a factor of two for surpriseTime is taken to be a
	// new load. Each such swing doubles that time, so that a load that keeps swinging ends up
	// averaged. One swing is forgotten with every swingMemory.
	surpriseTime = time.Second
	maxSwings    = 3
	swingMemory  = 15 * time.Second
)

// estimate smooths a partition's load. It holds a share of the cluster's heat and not a rate:
// when callers wait for their replies, every rate rises as a bottleneck is removed, and only
// the shares stay the same.
type estimate struct {
	share                Load
	heat                 float64
	measured, unreported bool
	// predicted says that the partition is a new piece, whose share was foreseen when it was split off.
	predicted bool
	// steadySince is when the present load began. surprisedAt is when the reports began to
	// differ from the estimate, and zero while they agree.
	steadySince, surprisedAt time.Time
	swings                   float64
}

// Heat returns the partition's last reported heat, including the reads of spread keys.
func (p *Partition) Heat() float64 { return p.heat }

// IsMeasured reports whether the reports cover only the time since the range last changed.
func (p *Partition) IsMeasured() bool { return p.measured }

// IsLoadKnown reports whether Load is either measured or predicted.
func (p *Partition) IsLoadKnown() bool { return p.measured || p.predicted }

// IsUnreported reports whether the partition's leader has sent no fresh report.
func (p *Partition) IsUnreported() bool { return p.unreported }

// IsChanging reports whether the latest reports differ so much from Load that it is likely wrong.
func (p *Partition) IsChanging() bool { return !p.surprisedAt.IsZero() }

// IsSwinging reports whether the load has changed sharply more than once of late.
func (p *Partition) IsSwinging() bool { return p.swings > 1 }

// LoadHasStopped reports whether the estimates still hold a load that the reports no longer show.
func (c *Cluster) LoadHasStopped() bool { return float64(c.Load.Total.Heat()) < c.smoothedHeat*0.6 }

func (h *History) estimateLoad(c *Cluster) {
	// The reads of a spread key are not its partition's to serve.
	ofSpreadKeys := map[*Partition]float64{}
	for _, key := range c.Load.Keys {
		if c.IsSpread(key) {
			ofSpreadKeys[c.Owner(key.Address)] += servedReads(key.Recent)
			c.spreadKeyReads += servedReads(key.Recent)
		}
	}
	total := float64(c.Load.Total.Heat())
	for _, p := range c.partitions {
		reportedAt, ok := c.Load.Reported(p.Route.Leader)
		if p.unreported = !ok; p.unreported {
			total += p.heat
		} else if !p.measured && reportedAt.Sub(p.resizedAt) >= hotspot.RecentWindow {
			p.measured, p.predicted, p.steadySince = true, false, c.Now
		}
	}
	usual := c.smoothedHeat
	c.smoothedHeat += (total - usual) * min(1, c.elapsed.Seconds())

	seen := make([]Load, len(c.partitions))
	for i, p := range c.partitions {
		if p.unreported {
			continue
		}
		t := c.Load.Partition(p.ID).Traffic
		p.heat = float64(t.Heat())
		seen[i] = Load{max(0, servedReads(t)-ofSpreadKeys[p]), float64(t.WriteHeat()) - t.Summed}
		p.pool.reported += seen[i].Sum() + ofSpreadKeys[p]
		// A new piece that is measured for the first time only shows that its share was foreseen wrongly.
		if !p.steadySince.Equal(c.Now) && p.isSurprise(c, seen[i], total) && seen[i].Sum() > (p.share.Sum()+surgeShare)*total {
			h.noteSurge(c, p, seen[i])
		}
	}
	for i, p := range c.partitions {
		if !p.unreported && !p.predicted {
			p.update(c, seen[i], total, usual)
		}
		p.load = p.share.times(c.smoothedHeat)
	}
	if total > 0 {
		c.spreadKeyReads *= c.smoothedHeat / total
	}
}

// isSurprise reports whether a load differs from the estimate by a factor of two, and by more than noise.
func (e *estimate) isSurprise(c *Cluster, seen Load, total float64) bool {
	expected := e.share.Sum() * total
	most, gap := max(expected, seen.Sum()), math.Abs(expected-seen.Sum())
	return e.measured && !c.Now.Before(e.steadySince) && gap > most/2 && gap > 4*math.Sqrt(most*c.heatPerRequest())
}

func servedReads(t hotspot.Traffic) float64 { return float64(t.ReadHeat()) - t.Absorbed }

// update takes in the load that was seen in this pass. The cluster's heat is total now, and was
// usual before.
func (e *estimate) update(c *Cluster, seen Load, total, usual float64) {
	if total == 0 {
		return
	}
	e.swings = max(0, e.swings-c.elapsed.Seconds()/swingMemory.Seconds())
	switch {
	case !e.isSurprise(c, seen, total):
		e.surprisedAt = time.Time{}
	case e.surprisedAt.IsZero():
		e.surprisedAt = c.Now
	case c.Since(e.surprisedAt) >= surpriseTime<<int(math.Ceil(e.swings)):
		e.surprisedAt, e.steadySince, e.swings = time.Time{}, c.Now, min(e.swings+1, maxSwings)
	}
	if usual < total/4 { // What a nearly idle cluster did says nothing about this load.
		e.steadySince = c.Now
	}

	weight := 1.0
	if over := min(c.Since(e.steadySince)*3/4, longestAverage); e.measured && over > c.elapsed {
		// Shares are weighted by the total, so that a lull such as an election counts for little.
		fresh := c.elapsed.Seconds() / over.Seconds()
		weight = fresh * total / (fresh*total + (1-fresh)*usual)
	}
	e.share.Reads += (seen.Reads/total - e.share.Reads) * weight
	e.share.Writes += (seen.Writes/total - e.share.Writes) * weight
}
