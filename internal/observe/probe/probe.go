// Package probe measures the delays that the latency of calls leaves out. A node starts to time a call
// when it reads it from the network, and a node that is not running reads nothing. So a pause shows only
// to something that was due at a known moment: the node's own timer, or a peer's ping.
package probe

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/histogram"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// stallInterval is a beat at which a node wakes anyway.
	stallInterval = 100 * time.Millisecond
	// Pings go out this far apart on average, at random, so that no regular pause can fall between them.
	pingInterval = time.Second
	// A ping that fails sooner than this met a broken link, and says nothing about delay.
	shortestTimeout = 250 * time.Millisecond
)

// Stalls observes how late each of a series of timers fires, until the context ends.
func Stalls(ctx context.Context, late *histogram.Histogram) {
	for {
		began, wait := time.Now(), syncx.UntilBeat(stallInterval)
		if !syncx.Sleep(ctx, wait) {
			return
		}
		late.Observe(max(0, time.Since(began)-wait))
	}
}

// Network is a node's way to the other members.
type Network interface {
	// Peers lists them.
	Peers() []keyspace.NodeID
	// Ping calls done once, when the peer has answered or will not. It does not block.
	Ping(to keyspace.NodeID, done func(answered bool))
}

// RoundTrips keeps a histogram for each peer. It is safe for concurrent use, and the zero value is ready.
type RoundTrips struct {
	mu    sync.Mutex
	peers map[keyspace.NodeID]*histogram.Histogram
}

// Run pings the peers until the context ends.
func (r *RoundTrips) Run(ctx context.Context, network Network) {
	for syncx.Sleep(ctx, pingInterval/2+rand.N(pingInterval)) {
		for peer, trips := range r.keepOnly(network.Peers()) {
			sent := time.Now()
			network.Ping(peer, func(answered bool) {
				if took := time.Since(sent); answered || took >= shortestTimeout {
					trips.Observe(took)
				}
			})
		}
	}
}

// keepOnly forgets the nodes that have left, and returns the histograms of the rest.
func (r *RoundTrips) keepOnly(peers []keyspace.NodeID) map[keyspace.NodeID]*histogram.Histogram {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept := make(map[keyspace.NodeID]*histogram.Histogram, len(peers))
	for _, peer := range peers {
		if kept[peer] = r.peers[peer]; kept[peer] == nil {
			kept[peer] = new(histogram.Histogram)
		}
	}
	r.peers = kept
	return kept
}

// Counts returns the round trips to some peers. One that has not been pinged yet has none.
func (r *RoundTrips) Counts(peers []keyspace.NodeID) map[keyspace.NodeID]histogram.Counts {
	counts := map[keyspace.NodeID]histogram.Counts{}
	for peer, trips := range r.keepOnly(peers) {
		counts[peer] = trips.Counts()
	}
	return counts
}
