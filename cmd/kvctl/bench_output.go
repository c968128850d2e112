package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

func benchTables(w io.Writer, r workload.Report) {
	ms := func(value float64) string { return fmt.Sprintf("%.2f", value) }
	row(w, "SECOND", "OPS/S", "P50 MS", "P99 MS", "REFUSED", "ERRORS", "WRONG", "EVENTS")
	for _, s := range r.Timeline {
		var events []string
		for _, e := range s.Events {
			if e.Action != "outcome" { // says nothing without its reason
				events = append(events, e.Action+" "+e.Subject)
			}
		}
		row(w, count(s.Second), perSecond(s.OpsPerS), ms(s.P50Ms), ms(s.P99Ms), count(s.Refused), count(s.Errors), count(s.Wrong), orDash(strings.Join(events, "; ")))
	}
	row(w)
	summary := func(of string, r workload.Report) {
		linef(w, "%s: %s operations a second; p50 %s ms, p99 %s ms, Apdex %.3f; %s refused, %s, %s wrong",
			of, perSecond(r.OpsPerS), ms(r.P50Ms), ms(r.P99Ms), r.Apdex, count(r.Refused), plural(r.Errors, "error"), count(r.Wrong))
	}
	summary(r.Workload, r)
	if b := r.Bystanders; b != nil {
		summary("its bystanders", b.Report)
		if b.RefusedAttempts > b.Refused {
			linef(w, "Counting those that their clients retried, %s of the bystanders were refused.", plural(b.RefusedAttempts, "attempt"))
		}
	}
	if d := r.Delivery; d != nil {
		linef(w, "its %s: %s; from acknowledgement to event, p50 %s ms, p99 %s ms, at most %s ms",
			plural(d.Watchers, "watcher"), plural(d.Events, "event"), ms(d.P50Ms), ms(d.P99Ms), ms(d.MaxMs))
	}
	if r.Unsent > 0 {
		linef(w, "%s fell due but were never sent: the cluster or --callers could not keep up with --rate.", plural(r.Unsent, "operation"))
	}
}
