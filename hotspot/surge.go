package hotspot

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// A window ends once it has lasted surgeWindow and held surgeWindowCalls, so that a quiet node
	// does not judge by a handful of requests.
	surgeWindow      = 80 * time.Millisecond
	surgeWindowCalls = 32
	// A key surges if it takes surgeShare of a window's heat. On an evenly loaded cluster, that is
	// about where the controller finds it hot: at half of what its node serves otherwise.
	surgeShare = 1.0 / 3
	// It must also have had surgeCalls, so that one large value does not count as a surge.
	surgeCalls = 12
	// A key that has had plainCalls, and plainShare of the heat, is reported without waiting for the
	// window's end. A node under a CPU quota may not run again until well after that.
	plainCalls = 48
	plainShare = 0.5
)

// Surge is a key that has just taken a large share of one node's requests. A node can see that
// within a fraction of a second, long before the controller has merged the nodes' reports.
type Surge struct {
	Address keyspace.Address
	// Reads and Writes are the heat of each on this node.
	Reads, Writes Heat
}

// Reflex returns the remedies that a surge calls for, given the heat below which nothing is hot.
func (s Surge) Reflex(floor Heat) (spreadReads, funnelWrites bool) {
	diagnosis := diagnoseKey(Traffic{Reads: float64(s.Reads), Writes: float64(s.Writes)}, floor)
	return diagnosis == ReadHotKey, diagnosis != "" && diagnosis != ReadHotKey
}

// surges finds the keys that surge, one short window at a time. It counts a few candidates, and any
// other key replaces the weakest. Counting starts when a key gets in, so none is ever overstated.
type surges struct {
	began      age
	calls      int
	heat       float32
	candidates [8]candidate
	// plain is the first candidate that has surged plainly in this window, and told is set once take has returned it.
	plain *candidate
	told  bool
}

type candidate struct {
	hash                      uint64
	address                   []byte
	calls                     int
	heat, readHeat, writeHeat float32
}

// add counts a sampled request. The hash is that of its address, or 0 if it can be part of no surge.
func (w *surges) add(r *Request, hash uint64, s *sample) {
	calls := max(r.Count, 1)
	if w.calls, w.heat = w.calls+calls, w.heat+s.heat; hash == 0 {
		return
	}
	c := &w.candidates[0]
	for i := range w.candidates {
		if other := &w.candidates[i]; other.hash == hash {
			c = other
			break
		} else if other.heat < c.heat {
			c = other
		}
	}
	if c.hash != hash {
		*c = candidate{hash: hash, address: append(c.address[:0], r.Address...)}
	}
	if c.calls, c.heat = c.calls+calls, c.heat+s.heat; s.writes > 0 {
		c.writeHeat += s.heat
	} else {
		c.readHeat += s.heat
	}
	if !w.told && c.calls >= plainCalls && c.heat >= plainShare*w.heat {
		w.plain = c
	}
}

// take returns the keys that have surged, and ends the window if it is due.
func (w *surges) take(now age) (found []Surge) {
	lasted := time.Duration(now - w.began)
	if lasted < surgeWindow || w.calls < surgeWindowCalls {
		if w.plain != nil && !w.told {
			found, w.told = []Surge{w.plain.over(surgeWindow)}, true
		}
		return found
	}
	for i := range w.candidates {
		c := &w.candidates[i]
		if c.calls >= surgeCalls && c.heat >= surgeShare*w.heat {
			found = append(found, c.over(lasted))
		}
		*c = candidate{address: c.address}
	}
	*w = surges{began: now, candidates: w.candidates}
	return found
}

func (c *candidate) over(window time.Duration) Surge {
	seconds := Heat(window.Seconds())
	return Surge{keyspace.Address(c.address), Heat(c.readHeat) / seconds, Heat(c.writeHeat) / seconds}
}
