package check

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// write is a call that changed a key's value, or may have.
type write struct {
	history.Call
	// hidden is set if its own transaction wrote the key again, so that nobody may see its state.
	hidden bool
}

func (w write) isDelta() bool {
	return w.Request.Kind == history.Add || w.Request.Kind == history.Increment
}

func (w write) ackedBefore(moment time.Duration) bool { return done(w.Call) && w.End < moment }

// writes are all those of one key, in the order of their starts. They tell which states the key can have
// had and when, without a search.
type writes []write

func writesByKey(calls []history.Call) map[tenantKey]writes {
	all := map[tenantKey]writes{}
	for _, call := range calls {
		parts := filter(call.Parts(), changesValue)
		for i, part := range parts {
			hidden := slices.ContainsFunc(parts[i+1:], func(later history.Call) bool { return later.Request.Key == part.Request.Key })
			all[keyOf(part)] = append(all[keyOf(part)], write{part, hidden})
		}
	}
	for _, ws := range all {
		slices.SortStableFunc(ws, func(a, b write) int { return cmp.Compare(a.Start, b.Start) })
	}
	return all
}

func changesValue(c history.Call) bool {
	foundNothing := c.Request.Kind == history.Delete && done(c) && !c.Reply.Found
	return c.Request.IsWrite() && c.Request.Kind != history.Expire && c.Reply.Outcome != history.Refused && !foundNothing
}

// begunBy returns the writes that had begun at a moment.
func (ws writes) begunBy(moment time.Duration) writes {
	return ws[:sort.Search(len(ws), func(i int) bool { return ws[i].Start > moment })]
}

func (ws writes) isCounter() bool {
	return !slices.ContainsFunc(ws, func(w write) bool { return !w.isDelta() })
}

// onlyRises reports whether the key is a counter whose sums show the order of its states.
func (ws writes) onlyRises() bool {
	return !slices.ContainsFunc(ws, func(w write) bool { return w.Request.Delta <= 0 })
}

// sums returns the bounds on a sum of deltas that has all those acknowledged before a moment, and any of the others.
func (ws writes) sums(moment time.Duration) (low, high int64) {
	for i := range ws {
		if delta := ws[i].Request.Delta; ws[i].ackedBefore(moment) {
			low, high = low+delta, high+delta
		} else {
			low, high = low+min(delta, 0), high+max(delta, 0)
		}
	}
	return low, high
}

// reach reports whether deltas can have led to a value, from nothing or from the value of a put.
func (ws writes) reach(value string) bool {
	number, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return false
	}
	low, high := ws.sums(0)
	from := func(base int64) bool { return base+low <= number && number <= base+high }
	return from(0) || slices.ContainsFunc(ws, func(w write) bool {
		base, err := strconv.ParseInt(w.Request.Value, 10, 64)
		return err == nil && from(base)
	})
}

// explain reports whether a state can have been left by a write that was not acknowledged before a moment.
func (ws writes) explain(state history.State, moment time.Duration) bool {
	reached := ws.reach(state.Value)
	return slices.ContainsFunc(ws, func(w write) bool {
		switch kind := w.Request.Kind; {
		case w.hidden || w.ackedBefore(moment):
			return false
		case kind == history.Delete || !state.Found:
			return kind == history.Delete && !state.Found
		case kind == history.Put:
			return w.Request.Value == state.Value && (w.Reply.Version == 0 || w.Reply.Version == state.Version)
		case kind == history.Increment && done(w.Call):
			return strconv.FormatInt(w.Reply.Number, 10) == state.Value
		}
		return reached
	})
}

// earliest returns the first moment at which a key can have had a value, if it ever can.
func (ws writes) earliest(state history.State) (time.Duration, bool) {
	i := sort.Search(len(ws), func(i int) bool { return ws[:i+1].explain(state, 0) })
	if i == len(ws) {
		return 0, false
	}
	return ws[i].Start, true
}

// missing returns a write that was acknowledged before a moment, if a state is older than all of those together.
func (ws writes) missing(state history.State, moment time.Duration) (write, bool) {
	acked := slicex.Filter(ws, func(w write) bool { return w.ackedBefore(moment) })
	if len(acked) == 0 {
		return write{}, false
	}
	last := acked[len(acked)-1]
	if ws.isCounter() {
		low, high := ws.sums(moment)
		return last, !state.Found || sumOf(state) < low || sumOf(state) > high
	}
	if newer, ok := slicex.Find(acked, func(w write) bool { return state.Found && w.Reply.Version > state.Version }); ok {
		return newer, true
	}
	return last, !ws.explain(state, last.Start)
}

// sumOf is for the states of counters, whose values have been found to be numbers.
func sumOf(state history.State) int64 {
	sum, _ := strconv.ParseInt(state.Value, 10, 64)
	return sum
}
