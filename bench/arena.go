package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// arena runs uncapped stores of three nodes. Each is started and loaded when a side first
// needs it, and idles during the others' turns.
type arena struct {
	site
	etcd            string
	keys            int
	measure, warmUp time.Duration
	entrants        []*entrant
}

// entrant is a running store.
type entrant struct {
	servers
	store    store
	dir      string
	workload *workload.Workload
	cluster  *cluster // of Heatsink only
}

func (a *arena) entrant(ctx context.Context, name string, s side) (*entrant, error) {
	keys := a.keys
	if s.fewKeys {
		keys /= 10
	}
	i := slices.IndexFunc(a.entrants, func(e *entrant) bool { return e.store == s.store && len(e.workload.Keys()) == keys })
	if i >= 0 && a.entrants[i].workload.Name == name {
		return a.entrants[i], nil
	}
	w, err := workload.New(name, keys)
	if err == nil && i < 0 {
		i = len(a.entrants)
		_, err = a.start(ctx, s.store)
	}
	if err != nil {
		return nil, err
	}
	e := a.entrants[i]
	e.workload = w
	began := time.Now()
	written, err := load(ctx, e.dialer(side{pipelined: true}), w)
	if err != nil {
		return nil, e.explain(err)
	}
	progressf("  loaded %d keys (%.0f s)", written, time.Since(began).Seconds())
	return e, nil
}

// start leaves it to clear to stop what it has started.
func (a *arena) start(ctx context.Context, kind store) (_ *entrant, err error) {
	e, at := &entrant{store: kind}, a.beside(len(a.entrants))
	if e.dir, err = os.MkdirTemp(a.dir, "data-"); err != nil {
		return nil, err
	}
	a.entrants = append(a.entrants, e)
	switch kind {
	case etcd:
		e.servers, err = at.startEtcd(ctx, a.etcd, e.dir)
	case valkey:
		e.servers, err = at.startValkeyReplicas(ctx, e.dir)
	case heatsink, otherBuild:
		if e.cluster, err = at.startCluster(kind, e.dir, peerNodes); err == nil {
			e.servers, err = e.cluster.servers, e.cluster.await(ctx, replicated)
		}
	}
	return e, err
}

// clear stops all stores, and removes their data.
func (a *arena) clear() error {
	var errs []error
	for _, e := range a.entrants {
		if e.kill(); e.cluster != nil {
			errs = append(errs, e.cluster.stop())
		}
		errs = append(errs, os.RemoveAll(e.dir))
	}
	a.entrants = nil
	return errors.Join(errs...)
}

// awaitQuiet keeps the compactions that one side has left behind from slowing the next.
func (a *arena) awaitQuiet(ctx context.Context) error {
	const quietCores, glance, patience = 0.15, 500 * time.Millisecond, 5 * time.Minute
	var all servers
	for _, e := range a.entrants {
		all = append(all, e.servers...)
	}
	for began := time.Now(); time.Since(began) < patience; {
		if cores, err := all.mostCores(ctx, glance); err != nil || cores < quietCores {
			return err
		}
	}
	return fmt.Errorf("a store was still at work after %s without load", patience)
}

func (e *entrant) dialer(s side) workload.Dialer {
	const pipelines = 4
	switch {
	case e.store == etcd:
		return etcdDialer(e.addresses())
	case e.store == valkey && s.pipelined:
		return valkeyDialer(e.addresses()[:1], e.workload.Keys(), valkeyOptions{connections: pipelines, pipelined: true, replicated: true})
	case e.store == valkey:
		return valkeyDialer(e.addresses()[:1], e.workload.Keys(), valkeyOptions{connections: s.callers, replicated: true})
	case s.unary:
		return workload.Unary(e.addresses())
	}
	return workload.Stream(e.addresses())
}

func (a *arena) runTrial(ctx context.Context, name string, s side) (t trial, err error) {
	defer func() {
		if s.failover || err != nil { // the next trial must not get a store that is broken
			err = errors.Join(err, a.clear())
		}
	}()
	if s.failover {
		return a.failover(ctx, s)
	}
	e, err := a.entrant(ctx, name, s)
	if err != nil {
		return t, err
	}
	if err := a.awaitQuiet(ctx); err != nil {
		return t, e.explain(err)
	}
	clients, err := workload.Connect(ctx, e.dialer(s), s.clients)
	if err != nil {
		return t, e.explain(err)
	}
	defer func() { _ = clients.Close() }()
	d := &driver{workload: e.workload, clients: clients}
	var report workload.Report
	for _, lasting := range []time.Duration{a.warmUp, a.measure} {
		d.start(ctx, workload.Options{Callers: s.callers})
		err = sleep(ctx, lasting)
		report = d.stop()
	}
	t = trial{period: period{opsPerS: report.OpsPerS}, p50Ms: report.P50Ms, failure: d.finish(ctx), refused: d.failures.Refused}
	if err = e.explain(err); err == nil && s.weighed {
		t.memoryBytes, err = e.mostMemory(peakResident)
	}
	return t, err
}
