package route

import (
	"maps"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// maxHintedKeys bounds the hot keys that a client follows at once.
	maxHintedKeys = 256
	// A hinted key that is not read for this long makes room for another.
	hintedKeyLife = 5 * time.Second
)

// HotKeysConfig says how hot keys are fetched.
type HotKeysConfig struct {
	// Fetch makes one attempt at a linearizable read.
	Fetch Attempt
	// Now is the cluster's time, by which keys expire.
	Now func() time.Time
	// CacheBytes bounds the values that are kept.
	CacheBytes int
	// followHints is for a client, which learns from replies what is hot and tells
	// the node how many reads each fetch stands for. A node is told by Set.
	followHints bool
}

// HotKeys answers the reads of the few keys that are hot. It collapses those that wait
// into one fetch, and where staleness is allowed it answers from the last.
type HotKeys struct {
	config      HotKeysConfig
	started     time.Time
	cachedBytes atomic.Int64
	keys        syncx.ReadMostly[keyspace.Address, *hotKey]
}

// Allowance is an operator's permission to answer reads that set no max_staleness from the
// cache, until a moment on the cluster's clock. The zero value allows nothing.
type Allowance struct {
	Staleness time.Duration
	Until     time.Time
}

// NewHotKeys returns a table with no keys in it.
func NewHotKeys(config HotKeysConfig) *HotKeys {
	return &HotKeys{config: config, started: time.Now()}
}

// uptime is never 0. Ages are counted on it alone, so no clock's jump can stretch one.
func (h *HotKeys) uptime() time.Duration { return time.Since(h.started) + 1 }

// Read answers a get of a hot key. For any other key it only reports false.
func (h *HotKeys) Read(address keyspace.Address, op *peerpb.Op, done func(*pb.Result)) bool {
	key := h.keys.Load()[address]
	if key != nil {
		key.read(op, done)
	}
	return key != nil
}

// Has reports whether a key is hot.
func (h *HotKeys) Has(address keyspace.Address) bool { return h.keys.Load()[address] != nil }

func (h *HotKeys) any() bool { return len(h.keys.Load()) > 0 }

func (h *HotKeys) outdate(address keyspace.Address) {
	if key := h.keys.Load()[address]; key != nil {
		key.outdate()
	}
}

// Set says which keys are hot.
func (h *HotKeys) Set(hot map[keyspace.Address]Allowance) {
	h.change(func(keys map[keyspace.Address]*hotKey) {
		maps.DeleteFunc(keys, func(address keyspace.Address, _ *hotKey) bool {
			_, stays := hot[address]
			return !stays
		})
		for address, allowance := range hot {
			if keys[address] == nil {
				keys[address] = newHotKey(h, address)
			}
			keys[address].allow(allowance.Staleness, h.uptime()+allowance.Until.Sub(h.config.Now()))
		}
	})
}

// add makes a key hot on a hint, and reports whether it was not before.
func (h *HotKeys) add(address keyspace.Address) (added bool) {
	if h.Has(address) {
		return false
	}
	h.change(func(keys map[keyspace.Address]*hotKey) {
		now := h.uptime()
		maps.DeleteFunc(keys, func(_ keyspace.Address, key *hotKey) bool { return key.idleFor(now) > hintedKeyLife })
		if added = keys[address] == nil && len(keys) < maxHintedKeys; added {
			keys[address] = newHotKey(h, address)
		}
	})
	return added
}

func (h *HotKeys) drop(key *hotKey) {
	h.change(func(keys map[keyspace.Address]*hotKey) {
		if keys[key.address] == key {
			delete(keys, key.address)
		}
	})
}

func (h *HotKeys) change(edit func(map[keyspace.Address]*hotKey)) {
	h.keys.Change(func(after map[keyspace.Address]*hotKey) {
		edit(after)
		// A write can outdate only the keys in the table, so a key stops caching before it leaves.
		for address, key := range h.keys.Load() {
			if after[address] != key {
				key.retire()
			}
		}
	})
}
