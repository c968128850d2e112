package controller

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// deletionSearch is how many of the newest events a new controller searches for deleted tenants,
// whose keys its predecessor may have had no time to take out of the stored history.
const deletionSearch = 1000

// heatKeeper feeds the heat map and keeps its history in the system partition. It does so whether or
// not anyone is looking, since operators come to look only after the heat has begun.
type heatKeeper struct {
	term      *term
	view      *view
	snapshots *snapshots
	records   metastore.Records
	logger    *slog.Logger
	history   *heatmap.History
	restored  chan struct{} // closed once the history has what earlier controllers stored
}

// run returns once the controller has stopped.
func (k *heatKeeper) run() {
	for err := k.restore(); err != nil; err = k.restore() {
		if !syncx.Sleep(k.term.ctx, heatmap.Interval) {
			return
		}
		k.logger.Warn("the heat map's history could not be read", "error", err)
	}
	close(k.restored)
	if k.term.awaitWarm(k.term.ctx) != nil {
		return
	}
	var saving sync.WaitGroup
	defer saving.Wait()
	saving.Go(k.save)
	k.sample()
}

func (k *heatKeeper) restore() error {
	pages, err := k.records.HeatPages(k.term.ctx)
	if err != nil {
		return err
	}
	var events []metastore.Event
	if len(pages) > 0 {
		if events, err = k.records.Events(k.term.ctx, 0, deletionSearch); err != nil {
			return err
		}
	}
	k.history.Restore(k.term.now(), pages)
	for _, event := range events {
		forgetIfDeleted(k.history, event)
	}
	return nil
}

// forgetIfDeleted takes a tenant's keys out of the history if an event tells of its deletion.
func forgetIfDeleted(history *heatmap.History, event metastore.Event) {
	if event.GetAction() == "delete" {
		history.Forget(keyspace.Tenant(event.GetTenant()), event.GetTime().AsTime())
	}
}

func (k *heatKeeper) sample() {
	for {
		if snapshot, _ := k.snapshots.loaded(); len(snapshot.Load.Nodes) > 0 { // without reports, the load is not known
			k.history.Add(sampleOf(snapshot))
		}
		if now := k.term.now(); !syncx.Sleep(k.term.ctx, now.Truncate(heatmap.Interval).Add(heatmap.Interval).Sub(now)) {
			return
		}
	}
}

func (k *heatKeeper) save() {
	write := func(page *peerpb.HeatPage) error { return k.records.SetHeatPage(k.term.ctx, page) }
	for syncx.Sleep(k.term.ctx, heatmap.UntilSave(k.term.now())) {
		state := k.view.currentState()
		if metastore.ActiveVersion(state) < version.LongHistory {
			k.history.Discard()
		} else if err := k.history.Save(k.term.now(), metastore.Settings(state).RedactKeys, write); err != nil && k.term.ctx.Err() == nil {
			k.logger.Warn("the heat map's history could not be stored", "error", err)
		}
	}
}

func sampleOf(snapshot placement.Snapshot) heatmap.Sample {
	var profile, hotKeys []heatmap.Point
	view, nodes := snapshot.Load, map[keyspace.NodeID]float32{}
	for node, traffic := range view.Nodes {
		nodes[node] = float32(traffic.Served())
	}
	for _, p := range snapshot.Partitions {
		for _, slice := range view.Profile(p.Descriptor) {
			profile = append(profile, heatmap.Point{Address: slice.Start, Heat: float32(slice.Heat)})
		}
	}
	for _, key := range view.Keys {
		if key.Diagnosis != "" {
			hotKeys = append(hotKeys, heatmap.Point{Address: key.Address, Heat: float32(key.Heat())})
		}
	}
	return heatmap.Take(snapshot.Now, nodes, profile, hotKeys)
}

// HeatMap draws the load of the latest window. On a new controller it first waits for the stored history.
func (c *Controller) HeatMap(ctx context.Context, window time.Duration, rows int) (*pb.HeatMapResponse, error) {
	select {
	case <-c.heat.restored:
		return c.history.Draw(c.term.now(), window, rows), nil
	case <-c.term.ctx.Done():
		return nil, ErrNoController
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}
