package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// What makes a throughput count: anything else measured the load generator.
	leastThrottled = 0.90
	mostBusy       = 0.85

	// Light load that opens every client's connections before the caps go on.
	openingTime = 600 * time.Millisecond
	openingRate = 8000
	// Capped load before anything is timed. For a side that adapts it is the load before
	// the incident; any other has its own load from the start.
	leadIn = 2 * time.Second
	// A trial that outlasts its own durations by this much has hung.
	trialSlack = 4 * time.Minute
)

// trial is what one run of one side measured.
type trial struct {
	opsPerS   float64
	shares    []float64 // of the operations, by node
	throttled []float64 // the fraction of periods, by node
	busy      float64   // of all the machine's cores
	generator float64   // the part of busy that is this process
	failure   string    // calls that failed or were answered wrongly
	salted    bool
	// Of a paced side only, and of its bystanders if it has any.
	p99Ms, apdex, unsentShare float64
	// Over all of the trial's runs. A refused call is no failure.
	refused, bystandersRefused int64
	// Of the peers and scale commands only.
	p50Ms, cores float64
	memoryBytes  int64
	took         time.Duration
	response
	overload
	// Steps taken before the onset, and while throughput was being measured.
	earlySteps, lateSteps int
	// prelude is what was measured before the onset, if the side asked for that.
	prelude *trial
}

// unsaturated says why the nodes' caps were not what limited throughput, if not.
func (t trial) unsaturated() string {
	if busiest := slices.Max(t.throttled); busiest < leastThrottled {
		return fmt.Sprintf("the busiest node was throttled in only %.0f%% of periods", 100*busiest)
	}
	return t.crowded()
}

// crowded says so if the machine itself was a limit.
func (t trial) crowded() string {
	if t.busy >= mostBusy {
		return fmt.Sprintf("the machine was %.0f%% busy", 100*t.busy)
	}
	return ""
}

func (t trial) String() string {
	text := t.row("").String()
	if t.throttled != nil {
		text += fmt.Sprintf(", throttled %s, machine %.0f%% (generator %.0f%%)", formatShares(t.throttled), 100*t.busy, 100*t.generator)
	}
	if t.p99Ms > 0 {
		text += fmt.Sprintf(", Apdex %.3f", t.apdex)
	}
	if t.watched {
		text += ", " + t.response.String()
	}
	if t.peakOpsPerS > 0 {
		text += ", " + t.overload.String()
	}
	if t.refused+t.bystandersRefused > 0 {
		text += fmt.Sprintf(", %d calls refused, and %d attempts of bystanders", t.refused, t.bystandersRefused)
	}
	if t.earlySteps > 0 {
		text += fmt.Sprintf(", %d steps during the lead-in", t.earlySteps)
	}
	if t.lateSteps > 0 {
		text += fmt.Sprintf(", %d steps while measuring", t.lateSteps)
	}
	if t.failure != "" {
		text += ", " + t.failure
	}
	return text
}

// runTrial runs one side on capped nodes.
func (l *lab) runTrial(ctx context.Context, name string, s side) (trial, error) {
	o := l.options
	ctx, cancel := context.WithTimeout(ctx, trialSlack+o.settle+o.flood+5*o.measure)
	defer cancel()
	w, err := workload.New(name, o.keys)
	switch {
	case err != nil:
		return trial{}, err
	case s.paced && l.rate == 0:
		return trial{}, errors.New("no rate was found for it")
	case s.store == valkey:
		return l.runValkeyTrial(ctx, w, s)
	case s.flooded:
		return l.overload(ctx, w, s)
	}
	return l.onFreshCluster(ctx, w, s, func(c *cluster, d *driver) (trial, error) { return l.observe(ctx, c, d, s) })
}

// onFreshCluster drives a copy of the prepared cluster.
func (l *lab) onFreshCluster(ctx context.Context, w *workload.Workload, s side, observe func(*cluster, *driver) (trial, error)) (t trial, err error) {
	c, err := l.freshCluster(ctx, w, s)
	if err != nil {
		return t, err
	}
	defer func() { err = errors.Join(c.explain(err), c.stop()) }()
	dial := workload.Stream(c.addresses())
	if s.unary {
		dial = workload.Unary(c.addresses())
	}
	clients, err := w.Connect(ctx, dial, l.options.clients)
	if err != nil {
		return t, err
	}
	defer func() { _ = clients.Close() }()
	l.open(ctx, w, clients)
	if err := c.configure(ctx, s); err != nil {
		return t, err
	}
	return l.drive(ctx, w, clients, s, func(d *driver) (trial, error) { return observe(c, d) })
}

func (l *lab) open(ctx context.Context, w *workload.Workload, clients workload.Clients) {
	w.Start(ctx, clients, workload.Options{Duration: openingTime, Callers: l.options.callers, Rate: openingRate, Even: true}).Wait()
}

// drive puts the caps on and begins the lead-in, and audits the workload after observe.
func (l *lab) drive(ctx context.Context, w *workload.Workload, clients workload.Clients, s side, observe func(*driver) (trial, error)) (t trial, err error) {
	if err := l.caps.limit(l.options.cpuPercent); err != nil {
		return t, err
	}
	options := workload.Options{Callers: l.options.callers}
	if s.paced {
		options.Rate = l.rate
	}
	d := &driver{workload: w, clients: clients, options: options, verbose: l.options.verbose}
	if s.paced && w.HasBystanders() {
		d.start(ctx, false, true)
	} else {
		d.start(ctx, s.even || s.adaptive, s.alone)
	}
	t, err = observe(d)
	err = errors.Join(err, l.caps.lift())
	t.failure = d.finish(ctx)
	t.refused, t.bystandersRefused = d.failures.Refused, d.bystandersRefused
	if t.prelude != nil {
		t.prelude.failure = t.failure // an audit cannot tell when it went wrong
	}
	return t, err
}

func (c *cluster) configure(ctx context.Context, s side) error {
	if s.setting != "" {
		if err := c.set(ctx, s.setting, s.value); err != nil {
			return err
		}
	}
	if !s.adaptive {
		return nil
	}
	return c.set(ctx, "adaptive", "on")
}

// observe sets off the incident, if the side has one to adapt to, lets it settle
// and measures.
func (l *lab) observe(ctx context.Context, c *cluster, d *driver, s side) (t trial, err error) {
	watch := &watcher{admin: c.admin, hotTenant: d.workload.HotTenant(), hotKeys: d.workload.HotKeys(), sequential: d.workload.Sequential(), verbose: l.options.verbose}
	if err := watch.skipPast(ctx); err != nil {
		return t, err
	}
	if !syncx.Sleep(ctx, leadIn) {
		return t, ctx.Err()
	}
	early, err := watch.newSteps(ctx)
	if err != nil {
		return t, err
	}
	t.earlySteps = len(early)
	if s.withPrelude {
		t.prelude = &trial{earlySteps: t.earlySteps}
		s.withPrelude = false
		if err := l.record(ctx, watch, c, d, preludes[s], t.prelude); err != nil {
			return t, err
		}
		t.earlySteps += t.prelude.lateSteps
	}
	if s.adaptive && !s.even && !s.alone {
		d.setOff(ctx)
		if t.response, err = watch.settle(ctx, l.patience(d.workload, s)); err != nil {
			return t, err
		}
	}
	err = l.record(ctx, watch, c, d, s, &t)
	return t, err
}

// patience has an incident that moves on measured before it does. Only the sides whose
// response is a figure wait long for a remedy that may not be due.
func (l *lab) patience(w *workload.Workload, s side) patience {
	p := patience{still: l.options.still, longest: l.options.settle}
	if stay := w.Stay(); stay > 0 {
		p.longest = min(p.longest, stay-l.options.measure-time.Second)
	}
	if p.untilFirstStep = p.longest; s != adapted && s != crowded {
		p.untilFirstStep = min(p.longest, 3*p.still)
	}
	return p
}

// record measures the load that is running.
func (l *lab) record(ctx context.Context, watch *watcher, c *cluster, d *driver, s side, t *trial) (err error) {
	if s.paced {
		// Anew, so that the latencies leave out what fell due before it had settled.
		d.stop()
		d.start(ctx, false, s.alone)
	}
	if err := l.measure(ctx, d.run.Completed, l.options.measure, s.nodes, t); err != nil {
		return err
	}
	if s.paced {
		report := d.stop()
		if report.Bystanders != nil {
			report = report.Bystanders.Report
		}
		t.p99Ms, t.apdex = report.P99Ms, report.Apdex
		t.unsentShare = float64(report.Unsent) / float64(max(1, report.Unsent+report.Operations))
	}
	if t.shares, err = nodeShares(ctx, c); err != nil {
		return err
	}
	if t.salted, err = watch.salted(ctx); err != nil {
		return err
	}
	late, err := watch.newSteps(ctx)
	t.lateSteps = len(late)
	return err
}

func (l *lab) measure(ctx context.Context, done func() int64, lasting time.Duration, nodes int, t *trial) error {
	before, err := l.caps.usage()
	if err != nil {
		return err
	}
	began, completed := time.Now(), done()
	if !syncx.Sleep(ctx, lasting) {
		return ctx.Err()
	}
	t.opsPerS = float64(done()-completed) / time.Since(began).Seconds()
	after, err := l.caps.usage()
	if err != nil {
		return err
	}
	t.throttled = after.throttledSince(before)[:nodes]
	t.busy, t.generator = after.busySince(before)
	return nil
}

// nodeShares is in the order of the cluster's processes, as the caps are.
func nodeShares(ctx context.Context, c *cluster) ([]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	status, err := c.admin.Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return nil, err
	}
	total := 0.0
	for _, node := range status.Nodes {
		total += node.OpsPerS
	}
	addresses := c.addresses()
	shares := make([]float64, len(addresses))
	for _, node := range status.Nodes {
		if i := slices.Index(addresses, node.Address); i >= 0 && total > 0 {
			shares[i] = *finite(node.OpsPerS / total)
		}
	}
	return shares, nil
}
