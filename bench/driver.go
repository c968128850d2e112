package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// driver makes a trial's runs, one after another, and adds up their failures.
type driver struct {
	workload *workload.Workload
	clients  workload.Clients
	auditor  workload.Store // if it is nil, the first client audits

	run               *workload.Run // nil between runs
	paced             bool          // the run has a fixed rate
	failures          workload.Report
	bystandersRefused int64
}

// start ends the present run, if there is one, and begins the next.
func (d *driver) start(ctx context.Context, options workload.Options) {
	if d.run != nil {
		d.stop()
	}
	d.run, d.paced = d.workload.Start(ctx, d.clients, options), options.Rate > 0
}

func (d *driver) stop() workload.Report {
	report := d.run.Stop()
	d.run = nil
	d.failures.Add(report.Failures)
	if b := report.Bystanders; b != nil {
		d.bystandersRefused += max(b.Refused, b.RefusedAttempts)
	}
	return report
}

// finish audits what the runs have left, and says what went wrong, if anything did.
func (d *driver) finish(ctx context.Context) string {
	if d.run != nil {
		d.stop()
	}
	f := &d.failures
	if d.workload.Audit(ctx, cmp.Or(d.auditor, d.clients[0]), f); f.Errors+f.Wrong == 0 {
		return ""
	}
	return fmt.Sprintf("%d errors and %d wrong answers (%s %s)", f.Errors, f.Wrong, f.FirstError, f.FirstWrong)
}
