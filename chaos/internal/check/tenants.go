package check

import (
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// sighting is a key that a read returned, with its value if that was recorded.
type sighting struct {
	tenantKey
	value    string
	hasValue bool
	by       *history.Call
}

// sightings lists all keys that reads returned, in the workloads where a key or a value identifies
// its put.
func sightings(calls []history.Call) (all []sighting) {
	for i := range calls {
		call := &calls[i]
		if call.Request.IsWrite() || !done(*call) || !traceable(*call) {
			continue
		}
		if call.Request.Kind == history.Get && call.Reply.Found {
			all = append(all, sighting{keyOf(*call), call.Reply.Value, true, call})
		}
		for i, key := range call.Reply.Keys {
			seen := sighting{tenantKey: tenantKey{call.Request.Tenant, key}, by: call}
			if i < len(call.Reply.Values) {
				seen.value, seen.hasValue = call.Reply.Values[i], true
			}
			all = append(all, seen)
		}
	}
	return all
}

// traceable leaves out the keys that are incremented, which have checks of their own.
func traceable(call history.Call) bool {
	return !slices.Contains([]history.Workload{history.Register, history.Counter, history.Group, history.Redis}, call.Request.Workload)
}

type keyValue struct{ key, value string }

// puts finds the puts that could explain a sighting, in whichever tenant.
type puts struct {
	byKey   map[string][]*history.Call
	byValue map[keyValue][]*history.Call
}

func indexPuts(calls []history.Call) puts {
	p := puts{map[string][]*history.Call{}, map[keyValue][]*history.Call{}}
	for i := range calls {
		if r := calls[i].Request; r.Kind == history.Put && traceable(calls[i]) {
			p.byKey[r.Key] = append(p.byKey[r.Key], &calls[i])
			p.byValue[keyValue{r.Key, r.Value}] = append(p.byValue[keyValue{r.Key, r.Value}], &calls[i])
		}
	}
	return p
}

// explaining returns a put of the sighting's own tenant, if possible one that was not
// refused, and one of another tenant. Either may be nil.
func (p puts) explaining(seen sighting) (own, foreign *history.Call) {
	candidates := p.byKey[seen.key]
	if seen.hasValue {
		candidates = p.byValue[keyValue{seen.key, seen.value}]
	}
	for _, put := range candidates {
		if put.Request.Tenant != seen.tenant {
			foreign = put
		} else if own == nil || own.Reply.Outcome == history.Refused {
			own = put
		}
	}
	return own, foreign
}

// checkTenants requires that everything a read returned was written by a put of the same tenant,
// and that this put was not refused.
func checkTenants(calls []history.Call) (apart, refusals Report) {
	apart, refusals = Report{Name: "tenants apart"}, Report{Name: "refused writes"}
	index, shared := indexPuts(calls), 0
	all := sightings(calls)
	for _, seen := range all {
		if len(index.byKey[seen.key]) > 1 && seen.by.Request.Workload == history.Twin {
			shared++
		}
		switch own, foreign := index.explaining(seen); {
		case own == nil && foreign != nil:
			apart.fail(fmt.Sprintf("tenant %q was shown what tenant %q wrote to %q", seen.tenant, foreign.Request.Tenant, seen.key), *foreign, *seen.by)
		case own == nil:
			apart.fail(fmt.Sprintf("tenant %q was shown something under %q that nobody wrote there", seen.tenant, seen.key), *seen.by)
		case own.Reply.Outcome == history.Refused:
			refusals.fail(fmt.Sprintf("a write that was refused as %s was applied", own.Reply.Reason), *own, *seen.by)
		}
	}
	apart.Covered = fmt.Sprintf("%d keys read, %d of them written by several tenants", len(all), shared)
	refusals.Covered = fmt.Sprintf("%d throttled, %d unavailable", refusedWrites(calls, history.Throttled), refusedWrites(calls, history.Unavailable))
	return apart, refusals
}

func refusedWrites(calls []history.Call, reason history.Reason) int {
	return len(filter(calls, func(c history.Call) bool { return c.Request.IsWrite() && c.Reply.Reason == reason }))
}
