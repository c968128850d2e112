package feed

import (
	"bytes"
	"slices"
	"sort"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Filter is the starts and ends of some ranges, in order. An empty one lets every address through.
type Filter [][]byte

// Passes reports whether an address lies in one of the ranges.
func (f Filter) Passes(address []byte) bool {
	return len(f) == 0 || sort.Search(len(f), func(i int) bool { return bytes.Compare(f[i], address) > 0 })%2 == 1
}

// History is the changes after some revisions. It stays valid however its feed changes.
type History struct {
	since    keyspace.Revisions
	earliest keyspace.Revision
	chunks   [][]byte
}

// each calls visit for every change that the filter lets through, until visit returns false.
func (h History) each(filter Filter, visit func(address []byte) bool) {
	for _, data := range h.chunks {
		for len(data) > 0 {
			at, addresses, rest, _ := nextGroup(data)
			for data = rest; len(addresses) > 0 && at.After(h.earliest); {
				var address []byte
				address, addresses, _ = nextField(addresses)
				if h.isNews(address, at) && filter.Passes(address) && !visit(address) {
					return
				}
			}
		}
	}
}

func (h History) isNews(address []byte, at keyspace.Revision) bool {
	i := sort.Search(len(h.since), func(i int) bool { return string(h.since[i].End) > string(address) })
	return i < len(h.since) && string(h.since[i].Start) <= string(address) && at.After(h.since[i].Value)
}

// Any reports whether an address that the filter lets through has changed.
func (h History) Any(filter Filter) (found bool) {
	h.each(filter, func([]byte) bool {
		found = true
		return false
	})
	return found
}

// Lowest returns the lowest of the changed addresses that the filter lets through, up to a limit, in order and
// each once. The caller must not change their bytes.
func (h History) Lowest(filter Filter, limit int) (lowest [][]byte) {
	var ceiling []byte // once there are enough, nothing from here on can be among them
	tidy := func() {
		slices.SortFunc(lowest, bytes.Compare)
		if lowest = slices.CompactFunc(lowest, bytes.Equal); len(lowest) >= limit {
			lowest, ceiling = lowest[:limit], lowest[limit-1]
		}
	}
	h.each(filter, func(address []byte) bool {
		repeated := len(lowest) > 0 && bytes.Equal(address, lowest[len(lowest)-1])
		if !repeated && (ceiling == nil || bytes.Compare(address, ceiling) < 0) {
			if lowest = append(lowest, address); len(lowest) == 2*limit {
				tidy()
			}
		}
		return true
	})
	tidy()
	return lowest
}

// Empty reports whether it is plain, without looking at any address, that nothing has changed.
func (h History) Empty() bool { return len(h.chunks) == 0 }
