package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Remedies are the remedies in force that a gateway carries out. Only Cached changes what a read
// may return, so the nodes need not agree on them.
type Remedies struct {
	// SpreadKeys are answered by every node.
	SpreadKeys []keyspace.Address
	// SpreadRanges are answered by every voter.
	SpreadRanges []keyspace.Range
	// Cached are spread too, and may be stale even for reads that did not ask.
	Cached []CachedKey
	// Funnelled have their writes gathered by every node, for the leader to take in batches.
	Funnelled []keyspace.Address
}

// CachedKey is an operator's permission to answer a key from memory.
type CachedKey struct {
	Address   keyspace.Address
	Staleness time.Duration
	Until     time.Time
}

type remedies struct {
	ranges  []keyspace.Range
	keys    map[keyspace.Address]route.Allowance
	funnels map[keyspace.Address]*funnel
}

// SetRemedies replaces the remedies.
func (g *Gateway) SetRemedies(r Remedies) {
	next := &remedies{ranges: slices.Clone(r.SpreadRanges), keys: map[keyspace.Address]route.Allowance{}}
	for _, address := range r.SpreadKeys {
		next.keys[address] = route.Allowance{}
	}
	for _, key := range r.Cached {
		next.keys[key.Address] = route.Allowance{Staleness: key.Staleness, Until: key.Until}
	}
	next.funnels = map[keyspace.Address]*funnel{}
	for _, address := range r.Funnelled {
		next.funnels[address] = cmp.Or(g.remedies.Load().funnels[address], new(funnel))
	}
	g.hot.Set(next.keys)
	g.remedies.Store(next)
}

func (r *remedies) spreads(at keyspace.Position) bool {
	for _, spread := range r.ranges {
		if spread.Holds(at) {
			return true
		}
	}
	return false
}

var (
	funnelHint          = &pb.Hint{Funnel: true}
	spreadKeyHint       = &pb.Hint{SpreadKey: true}
	spreadPartitionHint = &pb.Hint{SpreadPartition: true}
)

func (g *Gateway) hotKeyHint(address keyspace.Address) *pb.Hint {
	if allowance := g.remedies.Load().keys[address]; allowance.Staleness > 0 {
		if left := allowance.Until.Sub(g.config.Clock.Now()); left > 0 {
			return &pb.Hint{SpreadKey: true, CacheStaleness: int64(allowance.Staleness), CacheFor: int64(left)}
		}
	}
	return spreadKeyHint
}
