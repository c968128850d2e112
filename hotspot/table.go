package hotspot

import (
	"slices"
	"time"
)

const (
	ways = 8
	// Scores halve this often, so that a name that is no longer busy can be evicted.
	scoreHalfLife = 2 * time.Second
)

// table tracks the busiest of any number of names in a fixed number of entries. It works like a
// set-associative cache.
//
// A name can be stored only in the set of eight entries that its hash picks. A new name evicts the
// entry with the lowest score, with a chance of about its own heat divided by that score. A busy
// name thus gets in after a few requests, while the many names that are seen once only evict each
// other. Counting starts when a name gets in, so a table never overstates a name.
type table struct {
	sets     []set
	keepLong bool
	// recent ranks the entries over the short window, and steady over the long one, if that is kept.
	recent, steady ranking
}

type set struct {
	hashes  [ways]uint64
	scores  [ways]float32
	entries [ways]*entry // made on first use, and then reused
}

type entry struct {
	name []byte
	history
}

func newTable(entries int, keepLong bool) table {
	t := table{sets: make([]set, entries/ways), keepLong: keepLong, recent: newRanking(entries, shortSlot, shortSlots)}
	if keepLong {
		t.steady = newRanking(entries, longSlot, longSlots)
	}
	return t
}

// sample is one sampled request, scaled to stand for those that were passed over.
type sample struct {
	counts
	heat   float32
	at     age
	random float32 // uniform in [0, 1)
}

// add counts a sample under a name. Names with equal hashes count as one.
func (t *table) add(name string, hash uint64, s *sample) {
	index := (hash >> 32) * uint64(len(t.sets)) >> 32
	set, first := &t.sets[index], position(index*ways)
	way := slices.Index(set.hashes[:], hash)
	if way < 0 || set.entries[way] == nil {
		way = set.weakest()
		if s.random*(set.scores[way]+s.heat) > s.heat {
			return
		}
		if set.entries[way] == nil {
			set.entries[way] = &entry{history: newHistory(t.keepLong)}
		}
		e := set.entries[way]
		e.name = append(e.name[:0], name...)
		e.reset()
		t.recent.reset(first + position(way))
		t.steady.reset(first + position(way))
		set.hashes[way] = hash
	}
	set.scores[way] += s.heat
	set.entries[way].add(s.at, &s.counts)
	t.recent.add(first+position(way), s)
	t.steady.add(first+position(way), s)
}

func (s *set) weakest() int {
	weakest := 0
	for way, score := range s.scores {
		if score < s.scores[weakest] {
			weakest = way
		}
	}
	return weakest
}

func (t *table) decay(factor float32) {
	for i := range t.sets {
		for way := range ways {
			t.sets[i].scores[way] *= factor
		}
	}
}

// topRecent returns at most n entries with any heat in the short window, the hottest first.
func (t *table) topRecent(n int, now age) []*entry { return t.entriesAt(t.recent.top(n, now)) }

// topSteady is topRecent for the long window.
func (t *table) topSteady(n int, now age) []*entry { return t.entriesAt(t.steady.top(n, now)) }

func (t *table) entriesAt(positions []position) []*entry {
	entries := make([]*entry, len(positions))
	for i, p := range positions {
		entries[i] = t.sets[p/ways].entries[p%ways]
	}
	return entries
}

// mix is the finalizer of SplitMix64. It turns a counter into random bits.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// hashString depends on the seed alone, unlike hash/maphash, so that simulations
// repeat exactly.
func hashString(seed uint64, s string) uint64 {
	h := seed + uint64(len(s))
	for ; len(s) >= 8; s = s[8:] {
		h = mix(h ^ (uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
			uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56))
	}
	var tail uint64
	for i := range len(s) {
		tail = tail<<8 | uint64(s[i])
	}
	return mix(h ^ tail)
}
