package gateway

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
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
	// Reflexes says which remedies the node may also begin by itself.
	Reflexes ReflexPolicy
}

// CachedKey is an operator's permission to answer a key from memory.
type CachedKey struct {
	Address   keyspace.Address
	Staleness time.Duration
	Until     time.Time
}

// RemedyTable holds the remedies in force on a node: those that the controller has set, and the node's
// own reflexes. It is safe for concurrent use.
type RemedyTable struct {
	hot *route.HotKeys
	// current is what each operation looks at. It is replaced under mu, and never changed.
	current atomic.Pointer[remedies]

	mu       sync.Mutex
	set      Remedies
	reflexes map[reflexKey]*reflex
	// These count the reflexes that the node has begun on its own evidence.
	spreadsBegun, funnelsBegun uint64
}

type remedies struct {
	ranges  []keyspace.Range
	keys    map[keyspace.Address]route.Allowance
	funnels map[keyspace.Address]*funnel
	policy  ReflexPolicy
}

func newRemedyTable(hot *route.HotKeys) *RemedyTable {
	t := &RemedyTable{hot: hot, reflexes: map[reflexKey]*reflex{}}
	t.current.Store(new(remedies))
	return t
}

// Set takes over the controller's remedies, which replace the earlier ones. It ends each reflex that
// they forbid or cover, so a reflex that the controller has taken over ends when that releases it.
func (t *RemedyTable) Set(r Remedies) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.set = r
	maps.DeleteFunc(t.reflexes, func(key reflexKey, _ *reflex) bool { return !r.Reflexes.allows(key) || r.cover(key) })
	t.publish()
}

// publish puts the remedies and reflexes in force. The caller holds mu.
func (t *RemedyTable) publish() {
	next := &remedies{ranges: t.set.SpreadRanges, keys: map[keyspace.Address]route.Allowance{}, funnels: map[keyspace.Address]*funnel{}, policy: t.set.Reflexes}
	spread, funnelled := slices.Clone(t.set.SpreadKeys), slices.Clone(t.set.Funnelled)
	for key := range t.reflexes {
		if key.writes {
			funnelled = append(funnelled, key.address)
		} else {
			spread = append(spread, key.address)
		}
	}
	for _, address := range spread {
		next.keys[address] = route.Allowance{}
	}
	for _, key := range t.set.Cached {
		next.keys[key.Address] = route.Allowance{Staleness: key.Staleness, Until: key.Until}
	}
	for _, address := range funnelled {
		next.funnels[address] = cmp.Or(t.current.Load().funnels[address], new(funnel))
	}
	t.hot.Set(next.keys)
	t.current.Store(next)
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
	if allowance := g.remedies.current.Load().keys[address]; allowance.Staleness > 0 {
		if left := allowance.Until.Sub(g.config.Clock.Now()); left > 0 {
			return &pb.Hint{SpreadKey: true, CacheStaleness: int64(allowance.Staleness), CacheFor: int64(left)}
		}
	}
	return spreadKeyHint
}
