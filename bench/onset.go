package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

const (
	// A light load opens every client's connections before the caps go on.
	openingTime = 600 * time.Millisecond
	openingRate = 8000
	// Even load runs on the capped nodes for at least leadIn before anything is timed.
	leadIn = 2 * time.Second
	// An incident lasts this long or, if that is longer, for so many stays of its heat.
	incidentTime  = 30 * time.Second
	incidentStays = 4
	// A trial that outlasts its own durations by this much has hung.
	trialSlack = 6 * time.Minute
)

// duration is how long an incident is measured, from its onset.
func (o cappedOptions) duration(in incident) time.Duration {
	return cmp.Or(o.during, max(incidentTime, incidentStays*in.stay))
}

// runTrial runs one side on capped nodes.
func (l *cappedRig) runTrial(ctx context.Context, in incident, s side) (t trial, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialSlack+2*l.options.before+l.options.duration(in))
	defer cancel()
	w, err := workload.New(in.workload, l.options.keys)
	if err != nil {
		return t, err
	}
	if s.store == valkey {
		return l.runValkeyTrial(ctx, w, in, s)
	}
	s.equal, l.resp = s.equal || l.options.equal, s.resp
	c, err := l.freshCluster(ctx, w, s)
	if err != nil {
		return t, err
	}
	defer func() { err = errors.Join(c.explain(err), c.stop()) }()
	if s.flooded {
		return l.flood(ctx, c, w, s, l.options.duration(in))
	}
	dial := c.dialer()
	if s.unary {
		dial = workload.Unary(c.addresses())
	} else if s.depth > 0 {
		dial = c.respDialer(w, s, l.options.callers/l.options.clients)
	}
	options := workload.Options{Stay: in.stay, Alone: s.alone}
	t, err = l.drive(ctx, w, dial, options, func(d *driver) (trial, error) { return l.observe(ctx, c, d, s, l.options.duration(in)) })
	if l.options.verbose {
		t.printSeconds()
	}
	return t, err
}

// drive connects the clients, puts the caps on, and calls observe while even load runs.
// Afterwards it audits what the workload has left in the store.
func (l *cappedRig) drive(ctx context.Context, w *workload.Workload, dial workload.Dialer, options workload.Options, observe func(*driver) (trial, error)) (t trial, err error) {
	clients, err := w.Connect(ctx, dial, l.options.clients)
	if err != nil {
		return t, err
	}
	defer func() { _ = clients.Close() }()
	options.Callers, options.Even = l.options.callers, true
	w.Start(ctx, clients, workload.Options{Duration: openingTime, Callers: options.Callers, Rate: openingRate, Even: true}).Wait()
	if err := l.caps.limit(l.options.cpuPercent); err != nil {
		return t, err
	}
	d := &driver{workload: w, clients: clients}
	d.start(ctx, options)
	t, err = observe(d)
	err = errors.Join(err, l.caps.lift())
	t.failure = d.finish(ctx)
	t.refused, t.bystandersRefused = d.failures.Refused, d.bystandersRefused
	return t, err
}

// observe measures the even load that is running, and then the incident from its onset.
func (l *cappedRig) observe(ctx context.Context, c *cluster, d *driver, s side, lasting time.Duration) (t trial, err error) {
	log, err := openEventLog(ctx, c.admin)
	if err != nil {
		return t, err
	}
	// The lead-in also lets the heat of reading every key fade, before the planner can see it.
	if err = sleep(ctx, leadIn); err == nil && !s.equal {
		// The restart has elected leaders anew, so the cluster may have to even its load out again.
		err = c.balance(ctx, leadIn, longestLeadIn)
	}
	if err := errors.Join(err, c.configure(ctx, s)); err != nil {
		return t, err
	}
	if t.period, err = l.record(ctx, c, d, l.options.before); err != nil {
		return t, err
	}
	if len(d.workload.HotKeys()) == 0 {
		t.events, err = log.read(ctx)
		return t, err
	}
	t.even = t.period
	if s.pace > 0 {
		t.rate = cmp.Or(l.options.rate, max(1, s.pace*t.even.opsPerS))
		if d.workload.HasBystanders() {
			d.start(ctx, workload.Options{Callers: l.options.callers, Rate: t.rate, Alone: true})
			if t.alone, err = l.record(ctx, c, d, l.options.before); err != nil {
				return t, err
			}
		}
		// A new run, so that its latencies are those of the incident and nothing else.
		d.start(ctx, workload.Options{Callers: l.options.callers, Rate: t.rate})
	} else {
		d.run.BeginIncident()
	}
	watching := watch(ctx, c.admin, d.workload, d.clients)
	t.period, err = l.record(ctx, c, d, lasting)
	var eventsErr, saltErr error
	t.events, eventsErr = log.read(ctx)
	t.response = watching.stop(t.events)
	t.salted, saltErr = c.salted(ctx)
	return t, errors.Join(err, eventsErr, saltErr)
}

// record measures the load that is running. If that has a fixed rate, record ends it, since
// only a run that is over gives its latencies.
func (l *cappedRig) record(ctx context.Context, c *cluster, d *driver, lasting time.Duration) (period, error) {
	p, err := l.measure(ctx, d.run.Completed, lasting)
	if err != nil {
		return p, err
	}
	if d.paced {
		report := d.stop()
		if report.Bystanders != nil {
			report = report.Bystanders.Report
		}
		p.p99Ms, p.apdex, p.timeline = report.P99Ms, report.Apdex, report.Timeline
		p.unsentShare = float64(report.Unsent) / float64(max(1, report.Unsent+report.Operations))
	}
	status, err := c.status(ctx)
	p.shares, p.throttled = c.shares(status), p.throttled[:len(c.servers)]
	return p, err
}

// measure reads a count of completed operations each second, for the whole seconds in lasting.
func (l *cappedRig) measure(ctx context.Context, completed func() int64, lasting time.Duration) (p period, _ error) {
	before, err := l.caps.usage()
	if err != nil {
		return p, err
	}
	p.began = time.Now()
	first := completed()
	for last, lastAt := first, p.began; len(p.seconds) < int(lasting/time.Second); {
		if err := sleep(ctx, time.Until(p.began.Add(time.Duration(len(p.seconds)+1)*time.Second))); err != nil {
			return p, err
		}
		count, now := completed(), time.Now()
		p.seconds = append(p.seconds, float64(count-last)/now.Sub(lastAt).Seconds())
		p.opsPerS = float64(count-first) / now.Sub(p.began).Seconds()
		last, lastAt = count, now
	}
	after, err := l.caps.usage()
	if err != nil {
		return p, err
	}
	p.throttled = after.throttledSince(before)
	p.busy, p.generator = after.busySince(before)
	return p, nil
}

// sleep returns the context's error if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	syncx.Sleep(ctx, d)
	return ctx.Err()
}
