package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	maxPieces = 16
	// leastPiece is the smallest piece worth a partition, as a part of the mean load.
	leastPiece = 0.06
	// A cut may divide scans worth this part of a piece. Each of them becomes two.
	mostCrossing = 0.25
	// uncutTime is how long a partition with no good cut is left alone.
	uncutTime = 5 * time.Second
	// mostlyRead is the part of its load that must be reads for a range to be spread.
	mostlyRead = 0.8
)

func (c *pass) splitLarge() {
	for _, p := range c.parts {
		if c.policy.SplitBytes <= 0 || p.SizeBytes <= c.policy.SplitBytes || p.isSystem() || !p.isFree() || len(p.voters) != len(p.Replicas) {
			continue
		}
		if p.Middle <= p.Range.Start || p.Middle >= p.Range.End {
			p.note = fmt.Sprintf("It holds %s, but no key is known that would halve it.", size(p.SizeBytes))
			continue
		}
		step := p.newStep(Split)
		step.SplitAt = []keyspace.Address{p.Middle}
		c.start(p, step, "Partition %d has grown to %s, past the limit of %s. Splitting it in half by size, at %s.",
			p.ID, size(p.SizeBytes), size(c.policy.SplitBytes), brief(p.Middle))
	}
}

// divide shares out a partition that is too heavy to move whole: by a split if one
// helps, or else by spreading its reads. It reports whether either is the answer,
// even if that has to wait.
func (c *pass) divide(p *part, n *node, by measure, targets []*node) bool {
	if p.load.sum() <= float64(c.policy.HotFloor)/2 {
		return false
	}
	if futile := judgeFutility(c.profile(p), c.policy.HotFloor); futile.why != "" {
		p.uncut, p.uncutAt, p.futile = futile.why, c.Now, true
		return !futile.sweep && c.spreadRange(p, n)
	}
	if p.futile || c.since(p.uncutAt) >= uncutTime {
		p.futile = false
		cuts, why := c.chooseCuts(p, n, by, targets)
		if len(cuts.at) > 0 {
			c.startSplit(p, n, cuts)
			return true
		}
		p.uncut, p.uncutAt = why, c.Now
	}
	return c.spreadRange(p, n)
}

func (c *pass) startSplit(p *part, n *node, cuts cuts) {
	step := p.newStep(Split)
	step.SplitAt, step.Diagnosis = cuts.at, c.diagnose(p)
	reason := fmt.Sprintf("%s Partition %d takes %s, and no node has room for all of that. Splitting it by load %s, so that it can be shared.",
		c.describeNode(n), p.ID, c.traffic(p), cuts)
	if c.policy.mode(Split) == Observe {
		n.note = c.policy.setting(Split)
		c.propose(step, reason)
	} else if c.start(p, step, "%s", reason) {
		p.placed = true
		for _, at := range cuts.at {
			c.memory.cutAt[at] = c.Now
		}
	}
}

// cutting returns those of some boundaries that would divide a range.
func cutting(r keyspace.Range, boundaries ...keyspace.Address) []keyspace.Address {
	return slices.DeleteFunc(slices.Clone(boundaries), func(at keyspace.Address) bool { return at <= r.Start || at >= r.End })
}

// cuts divides a partition into pieces, each with a part of its load.
type cuts struct {
	at    []keyspace.Address
	parts []float64
}

// chooseCuts returns where to split a partition, or why nowhere.
func (c *pass) chooseCuts(p *part, n *node, by measure, targets []*node) (cuts, string) {
	if c.policy.mode(Split) == Off {
		return cuts{}, c.policy.setting(Split)
	}
	if p.dealt && c.takesSequence(p) {
		return cuts{}, "its lanes take a sequence, which is spread already"
	}
	const nowhere = "no other node would be better off with a part of it"
	wanted := c.pieces(p, n, by)
	if len(wanted) < 2 {
		return cuts{}, nowhere
	}
	// Next to a node's whole load, a piece must be worth the trouble too.
	least := max(0.75*leastPiece*n.pool.mean[by], 1.5*n.leastRelief()*n.work[by]) / p.workOn(n)[by]
	profile := c.profile(p)
	if futile := judgeFutility(profile, c.policy.HotFloor); futile.why != "" {
		return cuts{}, futile.why
	}
	joined := joinFutile(profile)
	chosen, why := cutProfile(joined, wanted, least)
	if len(chosen.at) == 0 {
		if c.takesSequence(p) {
			why = "its new keys keep rising or falling, and would soon all be on one side of any boundary"
		} else if len(joined) < len(profile) {
			why = "any boundary that shares its load would fall among reads of keys that do not exist, or inside one sequential scan"
		}
		return cuts{}, why
	}
	// An operator's move holds the partition, but not the new ones cut from it.
	piece := part{
		Partition: &Partition{Route: p.Route, Lagging: p.Lagging}, partitionMemory: &partitionMemory{}, leader: p.leader, voters: p.voters, spread: p.spread,
		pool: p.pool, tenant: p.tenant, dealt: p.dealt,
	}
	piece.load = p.load.times(slices.Min(chosen.parts))
	if best, _ := c.bestMoves(n, []*part{&piece}, targets); best.gain == 0 {
		return cuts{}, nowhere
	}
	return chosen, ""
}

// pieces returns the parts of a partition's load that would fill its own node, and
// then the idlest others, up to the mean. They add up to 1. With two nodes that is a
// split at the load median; with more it saves the rounds of halving again and again,
// which could only ever give a power of two.
func (c *pass) pieces(p *part, n *node, by measure) []float64 {
	// In a large cluster that is mostly idle, the mean is too small a piece.
	whole, mean := p.workOn(n)[by], max(n.pool.mean[by], float64(c.policy.HotFloor)/4)
	shed := min(n.work[by]-mean, whole)
	var rooms []float64
	for _, other := range n.pool.usable {
		if other.mayLead() && other.work[by] < mean {
			rooms = append(rooms, max(mean-other.work[by], leastPiece*mean))
		}
	}
	slices.SortFunc(rooms, func(a, b float64) int { return cmp.Compare(b, a) })

	var pieces []float64
	if whole-shed >= leastPiece*mean {
		pieces = append(pieces, whole-shed)
	}
	sum := whole - shed
	for _, room := range rooms {
		// A small remainder is shared among the pieces, and not made one of them.
		if len(pieces) == maxPieces || whole-sum < leastPiece*max(0.75*mean, whole) {
			break
		}
		piece := min(room, whole-sum)
		pieces, sum = append(pieces, piece), sum+piece
	}
	sum = 0
	for _, piece := range pieces {
		sum += piece
	}
	for i := range pieces {
		pieces[i] /= sum
	}
	return pieces
}

// profile is where the partition's load falls, without the reads of spread keys.
func (c *pass) profile(p *part) []hotspot.Slice {
	profile := c.Load.Profile(p.Descriptor)
	for i, s := range profile {
		if key := c.Load.Key(s.Start); c.isSpread(key) {
			profile[i].Heat, profile[i].Absent, profile[i].Swept = min(s.Heat, key.Recent.WriteHeat()), 0, 0
		}
	}
	return c.joinSequences(profile)
}

// cutProfile cuts as near to the wanted parts as hot keys and scans allow, into
// pieces of at least the least part.
func cutProfile(profile []hotspot.Slice, wanted []float64, least float64) (cuts, string) {
	// below[i] is the part of the load that lies before slice i.
	below := make([]float64, len(profile)+1)
	for i, s := range profile {
		below[i+1] = below[i] + float64(s.Heat)
	}
	total := below[len(profile)]
	if total == 0 {
		return cuts{}, "too few of its requests were sampled to choose a boundary"
	}
	for i := range below {
		below[i] /= total
	}

	var chosen cuts
	var goal, done float64
	crossed := 0.0
	for _, part := range wanted[:len(wanted)-1] {
		goal += part
		best := 0
		for i := 1; i < len(profile); i++ {
			smaller := min(below[i]-done, 1-below[i])
			if smaller < least {
				continue
			}
			if crossing := float64(profile[i].Crossing) / total; crossing > mostCrossing*smaller {
				crossed = max(crossed, crossing)
			} else if best == 0 || math.Abs(below[i]-goal) < math.Abs(below[best]-goal) {
				best = i
			}
		}
		// If a hot key has carried the last cut past this goal, there is nothing to add.
		if best == 0 || done > 0 && goal-done < below[best]-goal {
			continue
		}
		chosen.at, chosen.parts = append(chosen.at, profile[best].Start), append(chosen.parts, below[best]-done)
		done = below[best]
	}
	chosen.parts = append(chosen.parts, 1-done)
	switch {
	case len(chosen.at) > 0:
		return chosen, ""
	case crossed > 0:
		return cuts{}, fmt.Sprintf("scans, up to %s of its load, would cross any new boundary and have to be run twice", percent(min(crossed, 1)))
	}
	top := slices.MaxFunc(profile, func(a, b hotspot.Slice) int { return cmp.Compare(a.Heat, b.Heat) })
	return cuts{}, fmt.Sprintf("%s of its load is at %s, and no boundary divides one key", percent(float64(top.Heat)/total), brief(top.Start))
}
