package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// uncappedRig runs trials on uncapped stores of three nodes. It starts and loads each store when a side
// first needs it, and the store then idles during the other sides' turns.
type uncappedRig struct {
	site
	etcd            string
	keys            int
	measure, warmUp time.Duration
	stores          []*runningStore
	latest          string // the incident that the stores last served
}

func newUncappedRig(cmd *cobra.Command) *uncappedRig {
	a := &uncappedRig{}
	a.addFlags(cmd)
	cmd.Flags().DurationVar(&a.measure, "measure", 10*time.Second, "how long each run is measured")
	cmd.Flags().DurationVar(&a.warmUp, "warm-up", 3*time.Second, "how long its load runs before that")
	return a
}

func (a *uncappedRig) use(ctx context.Context, work func() error) error {
	if a.measure <= 0 || a.warmUp <= 0 {
		return errors.New("--measure and --warm-up must be above zero")
	}
	return a.site.use(ctx, func() error { return errors.Join(work(), a.clear()) })
}

// storeSpec is what sets two stores apart. Sides that agree in it share one.
type storeSpec struct {
	store store
	keys  int
	// partitions, if above 0, is how many the keys are split into, with adaptation off.
	partitions    int
	delayed, resp bool
}

// runningStore is the servers of one store, and the workload whose keys they hold.
type runningStore struct {
	servers
	storeSpec
	dir      string
	workload *workload.Workload
	cluster  *cluster // of Heatsink only
}

// usualKeys is the number of keys for the rows that vary something else.
func (a *uncappedRig) usualKeys() int { return min(a.keys, workload.DefaultKeys) }

// loadedStore returns the side's store, with the keys of a workload in it.
func (a *uncappedRig) loadedStore(ctx context.Context, name string, s side) (*runningStore, error) {
	spec := storeSpec{store: s.store, keys: a.keys, partitions: s.partitions, delayed: s.delayed, resp: s.resp}
	if s.fewKeys {
		spec.keys /= 10
	} else if s.oneKey {
		spec.keys = workload.MinKeys
	} else if s.partitions > 0 || s.delayed {
		spec.keys = max(s.partitions, a.usualKeys())
	}
	i := slices.IndexFunc(a.stores, func(e *runningStore) bool { return e.storeSpec == spec })
	if i >= 0 && a.stores[i].workload.Name == name {
		return a.stores[i], nil
	}
	w, err := workload.New(name, spec.keys)
	if err == nil && i < 0 {
		i = len(a.stores)
		if _, err = a.start(ctx, spec); err == nil && spec.partitions > 0 {
			err = a.stores[i].cluster.split(ctx, w, spec.partitions, false)
		} else if err == nil && a.stores[i].cluster != nil {
			err = w.Divide(ctx, a.stores[i].cluster.admin)
		}
	}
	if err != nil {
		return nil, err
	}
	e := a.stores[i]
	e.workload = w
	began := time.Now()
	written, err := load(ctx, e.dialer(side{pipelined: true}), w)
	if err != nil {
		return nil, e.explain(err)
	}
	progressf("  loaded %d keys (%.0f s)", written, time.Since(began).Seconds())
	return e, nil
}

// start adds a new, empty store. Even if it fails, clear must follow.
func (a *uncappedRig) start(ctx context.Context, spec storeSpec) (_ *runningStore, err error) {
	e, at := &runningStore{storeSpec: spec}, a.beside(len(a.stores))
	at.delayed, at.resp = spec.delayed, spec.resp
	if e.dir, err = os.MkdirTemp(a.dir, "data-"); err != nil {
		return nil, err
	}
	a.stores = append(a.stores, e)
	switch spec.store {
	case etcd:
		if a.etcd == "" {
			a.etcd, err = a.build(ctx, "etcd", "bench/etcd", "go.etcd.io/etcd/server/v3")
		}
		if err == nil {
			e.servers, err = at.startEtcd(ctx, a.etcd, e.dir)
		}
	case valkey:
		e.servers, err = at.startValkeyReplicas(ctx, e.dir)
	case heatsink, otherBuild:
		if e.cluster, err = at.startCluster(spec.store, e.dir, peerNodes); err == nil {
			e.servers, err = e.cluster.servers, e.cluster.await(ctx, replicated)
		}
	}
	return e, err
}

// clear stops all stores, and removes their data.
func (a *uncappedRig) clear() error {
	var errs []error
	for _, e := range a.stores {
		if e.kill(); e.cluster != nil {
			errs = append(errs, e.cluster.stop())
		}
		errs = append(errs, os.RemoveAll(e.dir))
	}
	a.stores = nil
	return errors.Join(errs...)
}

// awaitQuiet keeps the compactions that one side has left behind from slowing the next.
func (a *uncappedRig) awaitQuiet(ctx context.Context) error {
	const quietCores, poll, timeout = 0.15, 500 * time.Millisecond, 5 * time.Minute
	var all servers
	for _, e := range a.stores {
		all = append(all, e.servers...)
	}
	for began := time.Now(); time.Since(began) < timeout; {
		if cores, err := all.mostCores(ctx, poll); err != nil || cores < quietCores {
			return err
		}
	}
	return fmt.Errorf("a store was still at work after %s without load", timeout)
}

func (e *runningStore) dialer(s side) workload.Dialer {
	const pipelines = 4
	switch {
	case e.store == etcd:
		return etcdDialer(e.addresses())
	case e.store == valkey && s.pipelined:
		return valkeyDialer(e.addresses()[:1], e.workload.Keys(), valkeyOptions{connections: pipelines, depth: longestPipeline, replicated: true})
	case e.store == valkey:
		return valkeyDialer(e.addresses()[:1], e.workload.Keys(), valkeyOptions{connections: s.callers, replicated: true})
	case s.depth > 0:
		return e.cluster.respDialer(e.workload, s, s.callers/s.clients)
	case s.batched:
		return workload.Batches(e.addresses())
	case s.unary:
		return workload.Unary(e.addresses())
	}
	return e.cluster.dialer()
}

func (a *uncappedRig) runTrial(ctx context.Context, in incident, s side) (t trial, err error) {
	defer func() {
		if s.failover || err != nil { // the next trial must not get a store that is broken
			err = errors.Join(err, a.clear())
		}
	}()
	if in.name != a.latest && !in.sharesStores {
		if err := a.clear(); err != nil {
			return t, err
		}
	}
	if a.latest = in.name; s.failover {
		return a.failover(ctx, s)
	}
	e, err := a.loadedStore(ctx, in.workload, s)
	if err != nil {
		return t, err
	}
	if err := a.awaitQuiet(ctx); err != nil {
		return t, e.explain(err)
	}
	clients, err := e.workload.Connect(ctx, e.dialer(s), s.clients)
	if err != nil {
		return t, e.explain(err)
	}
	defer func() { _ = clients.Close() }()
	auditor, err := e.dialer(side{pipelined: true})(ctx, 0)
	if err != nil {
		return t, e.explain(err)
	}
	defer func() { _ = auditor.Close() }()
	d := &driver{workload: e.workload, clients: clients, auditor: auditor}
	if _, err := e.serve(ctx, d, s, a.warmUp, false); err != nil {
		return t, e.explain(err)
	}
	t, err = e.serve(ctx, d, s, a.measure, true)
	t.failure, t.refused = cmp.Or(d.finish(ctx), t.failure), d.failures.Refused
	if t.detail = fmt.Sprintf("%d keys%s", e.keys, t.detail); s.partitions > 0 {
		t.detail += fmt.Sprintf(", partitions: %d", s.partitions)
	}
	if err = e.explain(err); err == nil && s.withMemory {
		t.memoryBytes, err = e.mostMemory(peakResident)
	}
	return t, err
}

// serve makes one run of a side's load. If it is measured, it lasts until any watchers have caught up.
func (e *runningStore) serve(ctx context.Context, d *driver, s side, lasting time.Duration, measured bool) (t trial, err error) {
	var audience *workload.Audience
	if s.watched {
		if audience, err = e.workload.Watch(ctx, d.clients); err != nil {
			return t, err
		}
		defer audience.Close()
	}
	before, beforeErr := e.cpuSeconds()
	d.start(ctx, workload.Options{Callers: s.callers, Even: s.even})
	err = sleep(ctx, lasting)
	report := d.stop()
	t.opsPerS, t.p50Ms = report.OpsPerS, report.P50Ms
	if s.watched && measured {
		audience.Finish(ctx, &d.failures)
		t.noteDelivery(*d.failures.Delivery, e.store)
	}
	after, afterErr := e.cpuSeconds()
	for i := range after {
		t.cpuMicros += 1e6 * (after[i] - before[i]) / float64(max(1, report.Operations))
	}
	return t, errors.Join(err, beforeErr, afterErr)
}
