package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	gapTenant, gapKey = "bench-keys", "failover"
	// A new write begins this often, so that the gap does not depend on how a client retries.
	gapResolution = 10 * time.Millisecond
	longestGap    = 30 * time.Second
)

// failover kills the leader of a new cluster, and times the first write that then begins and succeeds.
func (a *uncappedRig) failover(ctx context.Context, s side) (t trial, err error) {
	e, err := a.start(ctx, storeSpec{store: s.store})
	if err != nil {
		return t, err
	}
	client, err := e.dialer(s)(ctx, 0)
	if err != nil {
		return t, err
	}
	defer func() { _ = client.Close() }()
	for began := time.Now(); time.Since(began) < a.warmUp; {
		if _, err := untilWritten(ctx, client); err != nil {
			return t, e.explain(err)
		}
	}
	leader, err := e.leader(ctx)
	if err != nil {
		return t, err
	}
	killed := time.Now()
	servers{leader}.kill()
	written, err := untilWritten(ctx, client)
	return trial{took: written.Sub(killed)}, err
}

// untilWritten begins a write at every gapResolution, and returns when the first one succeeded.
func untilWritten(ctx context.Context, client workload.Store) (written time.Time, err error) {
	var writes sync.WaitGroup
	var first sync.Once
	ctx, cancel := context.WithTimeout(ctx, longestGap)
	defer cancel()
	for ; ctx.Err() == nil; syncx.Sleep(ctx, gapResolution) {
		writes.Go(func() {
			if client.Put(ctx, gapTenant, gapKey, make([]byte, valueBytes)) == nil {
				first.Do(func() { written = time.Now() })
				cancel()
			}
		})
	}
	if writes.Wait(); written.IsZero() {
		err = fmt.Errorf("no write succeeded: %w", ctx.Err())
	}
	return written, err
}

// leader returns the process that leads the key that failover writes.
func (e *runningStore) leader(ctx context.Context) (*process, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	if e.store == etcd {
		return etcdLeader(ctx, e.servers)
	}
	where, err := e.cluster.admin.Explain(ctx, &pb.ExplainRequest{Tenant: gapTenant, Key: []byte(gapKey)})
	if err != nil {
		return nil, err
	}
	status, err := e.cluster.status(ctx)
	for _, node := range status.GetNodes() {
		for _, p := range e.servers {
			if node.Id == where.Partition.GetLeader() && node.Address == p.address {
				return p, nil
			}
		}
	}
	return nil, errors.Join(err, errors.New("the key has no leader"))
}
