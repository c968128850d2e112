package txn

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// DeciderAnswers reports whether an attempt's decider can be asked about it. It changes nothing.
func DeciderAnswers(ctx context.Context, router *route.Router, attempt *peerpb.Attempt) bool {
	return route.Err(router.DoAt(ctx, stepAt(attempt.Decider, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_LOOKUP, Attempt: attempt}))) == nil
}
