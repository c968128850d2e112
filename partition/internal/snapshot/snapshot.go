// Package snapshot copies a replica's state and records to another node, on a gRPC stream of its own.
// A snapshot arrives whole and checksummed or not at all, and never fills the receiver's disk. It is
// committed state, so no term has to be checked. The caller decides whether a snapshot is wanted, and
// installs it with the replica's raft group stopped.
package snapshot

import (
	"context"
	"hash/crc32"
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// MaxAtOnce bounds the snapshots that a node sends at once, and those that it receives.
	MaxAtOnce = 3
	// burstBytes may be sent without waiting. The limiter refuses a chunk that is larger.
	burstBytes = 4 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Config is what the snapshots of one node share.
type Config struct {
	Store     *storage.Store
	Transport *transport.Transport
	Clock     *clock.Clock
	Logger    *slog.Logger
	Tasks     *syncx.Tasks
	// Sending is called in the middle of each snapshot that is sent, so that tests can crash there.
	Sending func()
	// Feed returns what a snapshot carries of a replica's recent changes, or nil.
	Feed func(keyspace.Descriptor) *peerpb.Feed
}

// Streams sends and receives the snapshots of one node. It is safe for concurrent use.
type Streams struct {
	config       Config
	rate         *rate.Limiter
	receiveSlots *semaphore.Weighted
	noRoomUntil  atomic.Int64 // the uptime before which no snapshot is received
}

// NewStreams sets no limit on the rate.
func NewStreams(config Config) *Streams {
	return &Streams{config: config, rate: rate.NewLimiter(rate.Inf, burstBytes), receiveSlots: semaphore.NewWeighted(MaxAtOnce)}
}

// SetRate bounds all snapshots that the node sends, together.
func (s *Streams) SetRate(bytesPerSecond int64) { s.rate.SetLimit(rate.Limit(bytesPerSecond)) }

// WhileAlive returns a context that ends once a peer has been unreachable for a while. A stream by
// itself would notice that much later.
func (s *Streams) WhileAlive(ctx context.Context, peer keyspace.NodeID) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	s.config.Tasks.Spawn(func() {
		defer cancel()
		for misses := 0; misses < 2 && syncx.Sleep(ctx, transport.HeartbeatTimeout); {
			if misses++; s.config.Transport.Alive(peer) {
				misses = 0
			}
		}
	})
	return ctx, cancel
}
