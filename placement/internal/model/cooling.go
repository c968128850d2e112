package model

import "time"

// Negligible is the fraction of the mean load below which a partition hardly counts.
const Negligible = 0.02

// cooling tracks whether the heat that a partition was split or moved for has gone. It records
// the last moment of warmth, so one busy second starts the cool-down again.
type cooling struct {
	// peak is the highest load since the partition was last split.
	peak float64
	// usedAt is when the partition last carried a load that mattered and was near its peak.
	usedAt time.Time
	warmAt time.Time
	placed bool
}

// WarmAt returns when the partition and its left neighbour were last too warm to be merged.
func (p *Partition) WarmAt() time.Time { return p.warmAt }

// IsPlacedForLoad reports whether the partition was split or moved for a load that has not cooled.
func (p *Partition) IsPlacedForLoad() bool { return p.placed }

func watchCooling(c *Cluster) {
	floor := float64(c.Policy.HotFloor)
	cooled := max(float64(c.Load.Hot), floor) / 2
	loaded := float64(c.Load.Total.Heat()) > floor/2
	var left *Partition
	for _, p := range c.partitions {
		if p.measured {
			p.peak = max(p.peak, p.load.Sum())
		}
		// A small partition that was split off to even the load is useful for as long as that
		// load holds, even though it is not hot.
		if p.unreported || p.heat >= cooled || loaded && p.load.Sum() > max(Negligible*p.pool.mean[Answered], p.peak/2) && p.placed {
			p.usedAt = c.Now
		}
		p.placed = p.placed && c.Since(p.usedAt) < c.Policy.CoolDown
		if left != nil && (left.heat+p.heat >= cooled || left.usedAt.Equal(c.Now) || p.usedAt.Equal(c.Now)) {
			p.warmAt = c.Now
		}
		left = p
	}
}
