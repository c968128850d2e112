package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	cappedNodes        = 6
	startingPartitions = 12
	replicasEach       = 3
	layoutTimeout      = 90 * time.Second
	// A new cluster has made its layout once its load has been even for layoutHold.
	layoutHold = 10 * time.Second
	// A restarted cluster has this long to even its load out again.
	longestLeadIn = 20 * time.Second
)

// cappedRig runs trials on nodes with capped CPU. It prepares each cluster once, and gives every trial a
// copy of it.
type cappedRig struct {
	site
	options cappedOptions
	// unprepared has the reason for each directory that could not be prepared.
	unprepared map[string]error
}

// freshCluster starts a copy of the prepared cluster. Its nodes hold the workload's keys, their caches
// are warm, and adaptation is off.
func (l *cappedRig) freshCluster(ctx context.Context, w *workload.Workload, s side) (*cluster, error) {
	prepared, err := l.prepared(ctx, w, s)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(l.dir, "trial")
	if err := errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(prepared))); err != nil {
		return nil, err
	}
	return l.reopen(ctx, dir, w, s)
}

// prepared returns the directory of a stopped cluster, and makes that if it is not there.
func (l *cappedRig) prepared(ctx context.Context, w *workload.Workload, s side) (string, error) {
	// Equal partitions suit every workload of a tenant. The nodes remember their addresses.
	layout := w.Name
	if s.equal {
		layout = fmt.Sprintf("%s-equal-hashed-%t", strings.TrimSuffix(w.Tenant(), "-*"), s.hashed)
	}
	name := fmt.Sprintf("%s-%s-%d-keys-%d-nodes-port-%d", cmp.Or(s.store, "measured"), layout, len(w.Keys()), s.nodes, l.basePort)
	dir := filepath.Join(cmp.Or(l.options.prepared, l.dir), name)
	if _, err := os.Stat(dir); err == nil || l.unprepared[dir] != nil {
		return dir, l.unprepared[dir]
	}
	began, partial := time.Now(), dir+".partial"
	err := os.RemoveAll(partial)
	if err == nil {
		err = l.prepare(ctx, partial, w, s)
	}
	if err != nil {
		l.unprepared[dir] = fmt.Errorf("prepare %d nodes: %w", s.nodes, errors.Join(err, os.RemoveAll(partial)))
		return "", l.unprepared[dir]
	}
	progressf("  prepared %d nodes with %d keys (%.0f s)", s.nodes, len(w.Keys()), time.Since(began).Seconds())
	return dir, os.Rename(partial, dir)
}

func (l *cappedRig) reopen(ctx context.Context, dir string, w *workload.Workload, s side) (*cluster, error) {
	c, err := l.startCluster(s.store, dir, s.nodes)
	if err != nil {
		return nil, err
	}
	lost, layout := 0, anyLayout
	if s.equal {
		layout = evenLayout
	}
	if err = c.await(ctx, layout); err == nil {
		lost, err = load(ctx, c.dialer(), w) // reads every key
	}
	if err == nil && lost > 0 {
		err = fmt.Errorf("%d keys were lost in a restart", lost)
	}
	if err != nil {
		return nil, errors.Join(c.explain(err), c.stop())
	}
	return c, nil
}

func (l *cappedRig) prepare(ctx context.Context, dir string, w *workload.Workload, s side) error {
	c, err := l.startCluster(s.store, dir, s.nodes)
	if err != nil {
		return err
	}
	if err = c.await(ctx, anyLayout); err == nil && s.equal {
		err = splitEqually(ctx, c, w, s.hashed)
	} else if err == nil {
		err = l.grow(ctx, c, w)
	}
	if err := errors.Join(c.explain(err), c.stop()); err != nil {
		return err
	}
	// Recover from the write-ahead logs here, once, and not in every trial.
	if c, err = l.reopen(ctx, dir, w, s); err != nil {
		return err
	}
	// Each node makes its ballast again at no cost, whereas a copy would have to write it.
	err = c.stop()
	for i := range s.nodes {
		err = errors.Join(err, os.RemoveAll(filepath.Join(nodeDir(dir, i), "ballast")))
	}
	return err
}

// grow loads the keys into a new cluster, and lets it make its own layout under even load.
func (l *cappedRig) grow(ctx context.Context, c *cluster, w *workload.Workload) error {
	if err := w.Divide(ctx, c.admin); err != nil {
		return err
	}
	dial := c.dialer()
	if _, err := load(ctx, dial, w); err != nil {
		return err
	}
	t, err := l.drive(ctx, w, dial, workload.Options{}, func(*driver) (trial, error) {
		return trial{}, errors.Join(c.balance(ctx, layoutHold, layoutTimeout), c.set(ctx, "adaptive", "off"))
	})
	if err == nil && t.failure != "" {
		err = errors.New(t.failure)
	}
	return cmp.Or(err, c.await(ctx, anyLayout))
}

// splitEqually loads the keys into a new cluster, in equal partitions that are evenly placed.
func splitEqually(ctx context.Context, c *cluster, w *workload.Workload, hashed bool) error {
	if hashed {
		request := &pb.CreateTenantRequest{Tenant: w.Tenant(), Layout: pb.CreateTenantRequest_LAYOUT_HASH, Lanes: startingPartitions}
		if _, err := c.admin.CreateTenant(ctx, request); err != nil {
			return err
		}
	}
	if err := c.split(ctx, w, startingPartitions, hashed); err != nil {
		return err
	}
	if err := c.await(ctx, evenLayout); err != nil {
		return err
	}
	_, err := load(ctx, c.dialer(), w)
	return err
}

// evenLayout says how a cluster differs from the starting layout, if it does.
func evenLayout(s *pb.StatusResponse) string {
	if s.Partitions != startingPartitions {
		return fmt.Sprintf("there are %d partitions, not %d", s.Partitions, startingPartitions)
	}
	leaders := uint32(startingPartitions / len(s.Nodes))
	for _, node := range s.Nodes {
		if node.Leaders != leaders || node.Replicas != replicasEach*leaders {
			return fmt.Sprintf("node %d leads %d of its %d replicas, not %d of %d", node.Id, node.Leaders, node.Replicas, leaders, replicasEach*leaders)
		}
	}
	return ""
}

// load writes those of the workload's keys that the store lacks.
func load(ctx context.Context, dial workload.Dialer, w *workload.Workload) (written int, err error) {
	store, err := dial(ctx, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = store.Close() }()
	return w.Load(ctx, store, nil)
}
