package lockqueue

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	waitWindow = 5 * time.Second
	// A window that has maxWaitKeys drops the half that were waited for least.
	maxWaitKeys = 512
)

// Waits adds up how long writes have waited for each key, over the last 5 to 10 seconds. The zero value is empty.
type Waits struct {
	// window numbers the current window, from time 0.
	window            int64
	current, previous map[keyspace.Address]total
}

type total struct {
	writes int
	waited time.Duration
}

// KeyWait is how much writes have waited for one key lately.
type KeyWait struct {
	Key             keyspace.Address
	WritesPerSecond float64
	// SecondsPerSecond is also the mean number of writes that were waiting.
	SecondsPerSecond float64
}

// Add counts a wait that has ended.
func (w *Waits) Add(now time.Duration, key keyspace.Address, waited time.Duration) {
	if w.turn(now); w.current == nil {
		w.current = map[keyspace.Address]total{}
	}
	sum, known := w.current[key]
	if !known && len(w.current) >= maxWaitKeys {
		for _, least := range longestFirst(w.current)[maxWaitKeys/2:] {
			delete(w.current, least)
		}
	}
	w.current[key] = total{sum.writes + 1, sum.waited + waited}
}

// Longest returns up to limit keys, from the one that was waited for longest.
func (w *Waits) Longest(now time.Duration, limit int) (longest []KeyWait) {
	w.turn(now)
	both := map[keyspace.Address]total{}
	maps.Copy(both, w.previous)
	for key, sum := range w.current {
		both[key] = total{both[key].writes + sum.writes, both[key].waited + sum.waited}
	}
	seconds := (waitWindow + now%waitWindow).Seconds()
	for _, key := range longestFirst(both)[:min(len(both), limit)] {
		longest = append(longest, KeyWait{key, float64(both[key].writes) / seconds, both[key].waited.Seconds() / seconds})
	}
	return longest
}

func (w *Waits) turn(now time.Duration) {
	switch window := int64(now / waitWindow); {
	case window == w.window+1:
		w.window, w.previous, w.current = window, w.current, nil
	case window > w.window:
		*w = Waits{window: window}
	}
}

func longestFirst(totals map[keyspace.Address]total) []keyspace.Address {
	return slices.SortedFunc(maps.Keys(totals), func(a, b keyspace.Address) int {
		return cmp.Or(cmp.Compare(totals[b].waited, totals[a].waited), cmp.Compare(a, b))
	})
}
