package workload

import (
	"cmp"
	"context"
	"fmt"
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
	err := w.audit(ctx, store, w.data, func(wrong error) {
		r.Wrong++
		r.FirstWrong = cmp.Or(r.FirstWrong, wrong.Error())
	})
	if err != nil {
		r.Errors++
		r.FirstError = cmp.Or(r.FirstError, fmt.Sprintf("check what the run left: %v", err))
	}
}
