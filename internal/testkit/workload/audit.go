package workload

import (
	"context"
)

// auditor checks what runs have left in the store, and passes each finding to wrong.
// An error means that it could not look.
type auditor func(ctx context.Context, store Store, d *dataset, wrong func(error)) error

// Audit makes the checks that need the store at rest: totals are exact, and every
// insert is there. It covers all runs since Load, of which none may still be going,
// and adds what it finds to a report's errors and wrong answers.
func (w *Workload) Audit(ctx context.Context, store Store, r *Report) {
	if w.audit == nil {
		return
	}
	if err := w.audit(ctx, store, w.data, r.count); err != nil {
		r.Add(Failures{Errors: 1, FirstError: "check what the run left: " + err.Error()})
	}
}
