package check

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// highWater is a running maximum over time. It holds each call that returned a higher value than
// all calls that ended before it, in the order in which they ended.
type highWater []history.Call

func newHighWater[T cmp.Ordered](calls []history.Call, height func(history.Call) T) highWater {
	var marks highWater
	for _, call := range slices.SortedFunc(slices.Values(calls), func(a, b history.Call) int { return cmp.Compare(a.End, b.End) }) {
		if len(marks) == 0 || height(call) > height(marks[len(marks)-1]) {
			marks = append(marks, call)
		}
	}
	return marks
}

// before returns the highest call that ended before a moment.
func (h highWater) before(moment time.Duration) (history.Call, bool) {
	i := sort.Search(len(h), func(i int) bool { return h[i].End >= moment })
	if i == 0 {
		return history.Call{}, false
	}
	return h[i-1], true
}
