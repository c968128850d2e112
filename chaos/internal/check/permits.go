package check

import (
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// applyPermits relaxes the reads that "kvctl key cache" may have made stale: those that set no
// max_staleness, and overlap a permit for their key. All other reads stay strict.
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
