package check

import (
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// applyPermits gives each read that left its staleness to the operator what the operator
// may have allowed at the time. All others stay as strict as they were.
func applyPermits(calls []history.Call, permits []history.Permit) []history.Call {
	calls = slices.Clone(calls)
	for _, permit := range permits {
		for i := range calls {
			r := &calls[i].Request
			unset := r.Kind == history.Get && r.MaxStaleness == 0 && !r.Strict
			if unset && r.Key == permit.Key && r.Tenant == permit.Tenant && calls[i].End >= permit.From && calls[i].Start-expirySlack <= permit.Until {
				r.MaxStaleness = permit.Staleness
			}
		}
	}
	return calls
}
