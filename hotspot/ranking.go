package hotspot

import (
	"cmp"
	"slices"
	"time"
)

// position numbers the entries of a table.
type position int

// ranking holds the heat of all of a table's entries in one window. A node asks for its hottest entries
// several times a second, and reading one array costs far less than visiting every entry.
type ranking struct {
	slotLength time.Duration
	slots      int
	// heats has a ring of slots for each position. It is nil in a ranking that is not kept.
	heats  []float32
	newest int64
}

func newRanking(positions int, slotLength time.Duration, whole int) ranking {
	return ranking{slotLength: slotLength, slots: whole + 1, heats: make([]float32, positions*(whole+1))}
}

// advance clears the slots that have expired by now.
func (r *ranking) advance(now age) {
	slot, size := now.slot(r.slotLength), int64(r.slots)
	for s := max(r.newest+1, slot-size+1); s <= slot; s++ {
		for i := int(s % size); i < len(r.heats); i += r.slots {
			r.heats[i] = 0
		}
	}
	r.newest = slot
}

func (r *ranking) ring(p position) []float32 { return r.heats[int(p)*r.slots:][:r.slots] }

func (r *ranking) add(p position, s *sample) {
	if r.heats != nil {
		r.advance(s.at)
		r.ring(p)[r.newest%int64(r.slots)] += s.heat
	}
}

func (r *ranking) reset(p position) {
	if r.heats != nil {
		clear(r.ring(p))
	}
}

// top returns at most n positions with any heat, the hottest first.
func (r *ranking) top(n int, now age) []position {
	r.advance(now)
	best, heats := make([]position, 0, n+1), make([]float32, 0, n+1)
	for p := range position(len(r.heats) / r.slots) {
		var heat float32
		for _, h := range r.ring(p) {
			heat += h
		}
		if heat <= 0 || len(best) == n && heat <= heats[n-1] {
			continue
		}
		at, _ := slices.BinarySearchFunc(heats, heat, func(a, b float32) int { return cmp.Compare(b, a) })
		kept := min(n, len(best)+1)
		best, heats = slices.Insert(best, at, p)[:kept], slices.Insert(heats, at, heat)[:kept]
	}
	return best
}
