package route

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// hottestKey picks the key whose partition decides a transaction, and which is therefore never locked.
func (r *Router) hottestKey(op *peerpb.Op) []byte {
	const (
		writeScore = 1 << iota
		counterScore
		useScore
	)
	var best []byte
	bestScore := -1
	for _, call := range op.Calls {
		uses := r.txnKeys.use(op.Tenant, call.Key)
		if r.hotWrites.find(&peerpb.Op{Tenant: op.Tenant, Key: call.Key}) != nil {
			uses = maxUses
		}
		score := 0
		if uses >= popularUses {
			score = uses * useScore
		}
		if call.Kind == pb.Kind_KIND_INCREMENT || call.Kind == pb.Kind_KIND_ADD {
			score += counterScore
		} else if operation.IsWrite(call) {
			score += writeScore
		}
		if score > bestScore {
			best, bestScore = call.Key, score
		}
	}
	return best
}

const (
	// A key is popular from popularUses on. Fewer may all come from one transaction.
	popularUses = 4
	maxUses     = 255
)

// popularKeys finds the keys that a router's transactions use most. Each slot holds a hash and a count,
// and takes a majority vote among the keys that share it. Updates that race may be lost, which is harmless.
type popularKeys struct{ slots [1024]atomic.Uint32 }

var popularSeed = maphash.MakeSeed()

// use counts a key, and returns how far it leads the others of its slot.
func (p *popularKeys) use(tenant string, key []byte) int {
	hash := maphash.String(popularSeed, tenant) ^ maphash.Bytes(popularSeed, key)
	slot, tag := &p.slots[hash%uint64(len(p.slots))], uint32(hash>>32)&^maxUses
	held := slot.Load()
	switch uses := held & maxUses; {
	case held&^maxUses == tag || uses == 0:
		uses = min(uses+1, maxUses)
		slot.Store(tag | uses)
		return int(uses)
	default:
		slot.Store(held - 1)
		return 0
	}
}

// BestCoordinator returns the partition whose leader should coordinate a transaction, or nil if that is not
// known. That is the decider only if it owns all the keys, since it has the hottest and so enough to do.
func BestCoordinator(directory keyspace.Directory, op *peerpb.Op) *keyspace.Route {
	decider := directory.Find(operation.Position(op))
	for _, call := range op.Calls {
		if home := directory.Home(keyspace.Tenant(op.Tenant), call.Key); decider == nil || !decider.Range.Contains(home) {
			return directory.Find(keyspace.Position{Address: home})
		}
	}
	return decider
}
