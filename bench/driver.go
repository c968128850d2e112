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
	options  workload.Options
	verbose  bool

	run               *workload.Run // nil between runs
	failures          workload.Report
	bystandersRefused int64
}

func (d *driver) start(ctx context.Context, even, alone bool) {
	d.options.Even, d.options.Alone = even, alone
	d.run = d.workload.Start(ctx, d.clients, d.options)
}

// setOff ends the lead-in, and begins the incident.
func (d *driver) setOff(ctx context.Context) {
	// One that moves on counts its stay from the start of a run.
	if d.options.Alone || d.workload.Stay() > 0 {
		if d.run != nil {
			d.stop()
		}
		d.start(ctx, false, false)
	}
	d.run.SetEven(false)
}

func (d *driver) stop() workload.Report {
	report, f := d.run.Stop(), &d.failures
	d.run = nil
	f.Errors, f.FirstError = f.Errors+report.Errors, cmp.Or(f.FirstError, report.FirstError)
	f.Wrong, f.FirstWrong = f.Wrong+report.Wrong, cmp.Or(f.FirstWrong, report.FirstWrong)
	f.Refused += report.Refused
	if b := report.Bystanders; b != nil {
		d.bystandersRefused += max(b.Refused, b.RefusedAttempts)
	}
	if d.verbose {
		var rates []int
		for _, second := range report.Timeline {
			rates = append(rates, int(second.OpsPerS))
		}
		progressf("    each second: %v", rates)
	}
	return report
}

// finish audits what the runs have left, and says what went wrong, if anything did.
func (d *driver) finish(ctx context.Context) string {
	if d.run != nil {
		d.stop()
	}
	f := &d.failures
	if d.workload.Audit(ctx, d.clients[0], f); f.Errors+f.Wrong == 0 {
		return ""
	}
	return fmt.Sprintf("%d errors and %d wrong answers (%s %s)", f.Errors, f.Wrong, f.FirstError, f.FirstWrong)
}
