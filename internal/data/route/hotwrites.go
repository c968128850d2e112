package route

import (
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// hotWrites holds the keys that replies have said are funnelled or salted. What it knows may
// be out of date, which costs one detour.
type hotWrites struct {
	// found, if set, is called when a key becomes hot.
	found func()

	// keys is indexed by each key's address in lane 0.
	keys syncx.ReadMostly[keyspace.Address, *hotWrite]
}

type hotWrite struct {
	funnelled atomic.Bool
	salt      atomic.Pointer[pb.Salt]
	sums      sums
	// limited is set while replies ask for adds to be sent one by one.
	limited atomic.Bool
}

func plainAddress(op *peerpb.Op) keyspace.Address {
	return keyspace.Encode(keyspace.Tenant(op.Tenant), 0, op.Key)
}

// find returns nil for a key that is not hot.
func (h *hotWrites) find(op *peerpb.Op) *hotWrite {
	if keys := h.keys.Load(); len(keys) > 0 {
		return keys[plainAddress(op)]
	}
	return nil
}

func (h *hotWrites) funnels(op *peerpb.Op) bool {
	if !operation.IsWrite(op) || operation.Crowded(op) || keyspace.Lane(op.Lane).IsStripe() {
		return false
	}
	key := h.find(op)
	return key != nil && key.funnelled.Load()
}

// learn notes whether a write's result says that its key is funnelled or salted.
func (h *hotWrites) learn(op *peerpb.Op, result *pb.Result) {
	if !operation.IsWrite(op) || operation.Crowded(op) || op.Salting != nil || len(op.Calls) > 0 || !operation.Final(result) || len(result.Hint.GetRoutes()) > 0 {
		return
	}
	key, funnelled := h.find(op), result.Hint.GetFunnel()
	if hot := funnelled || result.Salt != nil; hot != (key != nil) {
		key = h.set(plainAddress(op), hot)
	}
	if key != nil {
		key.funnelled.Store(funnelled)
		key.salt.Store(result.Salt)
	}
}

func (h *hotWrites) set(address keyspace.Address, hot bool) (key *hotWrite) {
	h.keys.Change(func(keys map[keyspace.Address]*hotWrite) {
		// A full table starts over. The keys that are still hot return with their next reply.
		if len(keys) >= maxHintedKeys {
			clear(keys)
		}
		if !hot {
			delete(keys, address)
		} else if keys[address] == nil {
			keys[address] = new(hotWrite)
			if h.found != nil {
				h.found()
			}
		}
		key = keys[address]
	})
	return key
}
