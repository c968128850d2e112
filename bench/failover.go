package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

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
func (a *arena) failover(ctx context.Context, s side) (t trial, err error) {
	e, err := a.start(ctx, s.store)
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

func untilWritten(ctx context.Context, client workload.Store) (time.Time, error) {
	var writes sync.WaitGroup
	defer writes.Wait()
	ctx, cancel := context.WithTimeout(ctx, longestGap)
	defer cancel()
	written := make(chan time.Time, 1)
	for ticks := time.Tick(gapResolution); ; {
		writes.Go(func() {
			if client.Put(ctx, gapTenant, gapKey, make([]byte, valueBytes)) == nil {
				select {
				case written <- time.Now():
				default:
				}
			}
		})
		select {
		case at := <-written:
			return at, nil
		case <-ctx.Done():
			return time.Time{}, fmt.Errorf("no write succeeded: %w", ctx.Err())
		case <-ticks:
		}
	}
}

// leader returns the process that leads the key that failover writes.
func (e *entrant) leader(ctx context.Context) (*process, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	if e.store == etcd {
		return etcdLeader(ctx, e.servers)
	}
	where, err := e.cluster.admin.Explain(ctx, &pb.ExplainRequest{Tenant: gapTenant, Key: []byte(gapKey)})
	if err != nil {
		return nil, err
	}
	status, err := e.cluster.admin.Status(ctx, &pb.StatusRequest{})
	for _, node := range status.GetNodes() {
		for _, p := range e.servers {
			if node.Id == where.Partition.GetLeader() && node.Address == p.address {
				return p, nil
			}
		}
	}
	return nil, errors.Join(err, errors.New("the key has no leader"))
}
