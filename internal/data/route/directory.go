package route

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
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
	// A node that does not answer a discovery within discoveryTimeout makes the client ask all the others.
	discoveryTimeout, discoveryPause = 3 * time.Second, 10 * time.Second
)

// Locator caches the partitions' routes. It learns them from hints, and by asking the nodes for their maps.
type Locator struct {
	life    *lifetime
	network network
	// mu is held to replace directory.
	mu        sync.Mutex
	directory atomic.Pointer[keyspace.Directory]
	// anySpans is set once a route has had a bucketed span. Until then, no operation needs to search for one.
	anySpans  atomic.Bool
	refreshes syncx.Signal
	// refreshed is closed when the next refresh ends.
	refreshed atomic.Pointer[chan struct{}]
	// discoveries asks for one node's map.
	discoveries syncx.Signal
}

func startLocator(life *lifetime, n network) *Locator {
	l := &Locator{life: life, network: n, refreshes: syncx.NewSignal(), discoveries: syncx.NewSignal()}
	l.directory.Store(new(keyspace.Directory))
	l.refreshed.Store(new(make(chan struct{})))
	life.workers.Go(l.refreshLoop)
	life.workers.Go(l.discoveryLoop)
	return l
}

// Directory returns the routes as they are known now.
func (l *Locator) Directory() keyspace.Directory { return *l.directory.Load() }

// Learn keeps those of some routes that are newer than what the locator has.
func (l *Locator) Learn(routes ...keyspace.Route) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if directory, changed := l.Directory().With(routes...); changed {
		if slices.ContainsFunc(routes, func(route keyspace.Route) bool { return len(route.Spans) > 0 }) {
			l.anySpans.Store(true)
		}
		l.directory.Store(&directory)
	}
}

func (l *Locator) learnProtos(protos []*pb.Route) {
	l.Learn(slicex.Map(protos, keyspace.RouteFrom)...)
}

// Refresh makes the locator ask every node for its map soon. No single node's map is complete or
// current, but each partition's own replicas know its route, so this works without a controller.
func (l *Locator) Refresh() { l.refreshes.Raise() }

func (l *Locator) refreshLoop() {
	for l.life.awaitWiring() {
		select {
		case <-l.refreshes:
		case <-l.life.ctx.Done():
			return
		}
		ended := l.refreshed.Swap(new(make(chan struct{})))
		l.fetchMaps()
		close(*ended)
		syncx.Sleep(l.life.ctx, refreshPause)
	}
}

// discoverNodes looks for nodes that a client has not needed so far, but that could serve a hot key. All clients
// do so at once, when the cluster is busiest. Each node knows all members, so asking one is enough.
func (l *Locator) discoverNodes() { l.discoveries.Raise() }

func (l *Locator) discoveryLoop() {
	for l.life.awaitWiring() {
		select {
		case <-l.discoveries:
		case <-l.life.ctx.Done():
			return
		}
		fetches := l.network.maps()
		ctx, cancel := context.WithTimeout(l.life.ctx, discoveryTimeout)
		if !l.learnFrom(ctx, fetches[rand.IntN(len(fetches))]) {
			l.Refresh()
		}
		cancel()
		syncx.Sleep(l.life.ctx, discoveryPause)
	}
}

func (l *Locator) learnFrom(ctx context.Context, fetch mapFetch) (answered bool) {
	response, err := fetch(ctx)
	if err == nil {
		l.learnProtos(response.Routes)
	}
	return err == nil
}

func (l *Locator) fetchMaps() {
	var fetches errgroup.Group
	fetches.SetLimit(maxMapFetches)
	for _, fetch := range l.network.maps() {
		fetches.Go(func() error {
			ctx, cancel := context.WithTimeout(l.life.ctx, lateMapTimeout)
			l.life.workers.Go(func() {
				defer cancel()
				l.learnFrom(ctx, fetch)
			})
			syncx.Sleep(ctx, refreshTimeout)
			return nil
		})
	}
	_ = fetches.Wait() // a node that does not answer is simply not heard
}

// refreshAndWait waits for a whole refresh. It reports false if the context or the router ends first.
func (l *Locator) refreshAndWait(ctx context.Context) bool {
	ended := *l.refreshed.Load()
	l.Refresh()
	select {
	case <-ended:
		return true
	case <-ctx.Done():
	case <-l.life.ctx.Done():
	}
	return false
}

// Locate returns the route of an address's owner, with a leader that seems alive.
func (l *Locator) Locate(ctx context.Context, address keyspace.Address) (keyspace.Route, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	for {
		route := l.Directory().Find(keyspace.Position{Address: address})
		if route != nil && route.Leader != 0 && l.network.alive(route.Leader) {
			return *route, nil
		}
		if !l.refreshAndWait(ctx) {
			if route != nil {
				return keyspace.Route{}, fmt.Errorf("partition %d has no leader", route.ID)
			}
			return keyspace.Route{}, fmt.Errorf("no node knows the partition of %s", address)
		}
	}
}
