package route

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	refreshPause = 200 * time.Millisecond
	// A refresh waits refreshTimeout for each node, so that one that is down delays no failover.
	// The map of a distant node is still taken in if it comes within lateMapTimeout.
	refreshTimeout = 700 * time.Millisecond
	lateMapTimeout = 10 * time.Second
	maxMapFetches  = 16
)

// Directory returns the routes as they are known now.
func (r *Router) Directory() keyspace.Directory { return *r.directory.Load() }

// Learn takes in routes, of which it keeps the ones that are news.
func (r *Router) Learn(routes ...keyspace.Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if directory, changed := r.Directory().With(routes...); changed {
		if slices.ContainsFunc(routes, func(route keyspace.Route) bool { return len(route.Spans) > 0 }) {
			r.anySpans.Store(true)
		}
		r.directory.Store(&directory)
	}
}

func (r *Router) learnProtos(protos []*pb.Route) {
	routes := make([]keyspace.Route, len(protos))
	for i, p := range protos {
		routes[i] = keyspace.RouteFrom(p)
	}
	r.Learn(routes...)
}

// Refresh has every node asked for its map, soon. No node's is complete or current,
// but each partition's own replicas know it, so this works without a controller.
func (r *Router) Refresh() { signal(r.refreshes) }

func (r *Router) refreshLoop() {
	for r.awaitWiring() {
		select {
		case <-r.refreshes:
		case <-r.ctx.Done():
			return
		}
		ended := r.refreshed.Swap(new(make(chan struct{})))
		r.fetchMaps()
		close(*ended)
		syncx.Sleep(r.ctx, refreshPause)
	}
}

func (r *Router) fetchMaps() {
	var fetches errgroup.Group
	fetches.SetLimit(maxMapFetches)
	for _, fetch := range r.network.maps() {
		fetches.Go(func() error {
			ctx, cancel := context.WithTimeout(r.ctx, lateMapTimeout)
			r.workers.Go(func() {
				defer cancel()
				if response, err := fetch(ctx); err == nil {
					r.learnProtos(response.Routes)
				}
			})
			syncx.Sleep(ctx, refreshTimeout)
			return nil
		})
	}
	_ = fetches.Wait() // a node that does not answer is simply not heard
}

// refreshAndWait reports false if it was cut short.
func (r *Router) refreshAndWait(ctx context.Context) bool {
	ended := *r.refreshed.Load()
	r.Refresh()
	select {
	case <-ended:
		return true
	case <-ctx.Done():
	case <-r.ctx.Done():
	}
	return false
}

// Locate returns the route of an address's owner, with a leader that seems alive.
func (r *Router) Locate(ctx context.Context, address keyspace.Address) (keyspace.Route, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	for {
		route := r.Directory().Find(keyspace.Position{Address: address})
		if route != nil && route.Leader != 0 && r.network.alive(route.Leader) {
			return *route, nil
		}
		if !r.refreshAndWait(ctx) {
			if route != nil {
				return keyspace.Route{}, fmt.Errorf("partition %d has no leader", route.ID)
			}
			return keyspace.Route{}, fmt.Errorf("no node knows the partition of %s", address)
		}
	}
}
