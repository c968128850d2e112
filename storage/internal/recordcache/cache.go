// Package recordcache keeps recently read records in memory, so that a get need not search Pebble.
//
// The cache is exactly coherent: a hit returns what Pebble would have returned at that moment. Three
// rules make it so.
//
//   - A writer removes a key from the cache before Pebble shows the change.
//   - From then until the change is committed, nobody may add that key.
//   - A reader adds what it has read only if no write of that key began since before its read.
//
// The last two rules rest on a fixed array of latches, each of which stands for all the keys that hash
// to it. Keys that share a latch can only keep each other from being added.
//
// The cache serves single keys of the present state. Scans and checkpoints read Pebble directly.
package recordcache

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	shardCount = 64
	latchCount = 4096
)

// latchState counts the writes under way in its low half, and all writes ever begun in its high half.
type latchState = uint64

const (
	oneWriter latchState = 1
	oneBegun  latchState = 1 << 32
)

// Cache maps addresses to encoded records. An empty value means that there is no record. The cache is
// safe for concurrent use, and takes its memory only as it fills.
type Cache struct {
	seed    maphash.Seed
	latches [latchCount]atomic.Uint64 // each is a latchState
	shards  [shardCount]shard
}

// New returns a cache that grows to about so many bytes.
func New(bytes int64) *Cache {
	c := &Cache{seed: maphash.MakeSeed()}
	for i := range c.shards {
		c.shards[i].init(bytes / shardCount)
	}
	return c
}

// key is an address with its hash. Different bits of the hash choose the shard, the latch, and the
// bucket and tag within the shard.
type key struct {
	address keyspace.Address
	hash    uint64
}

func (c *Cache) locate(a keyspace.Address) (key, *shard, *atomic.Uint64) {
	hash := maphash.String(c.seed, string(a))
	return key{a, hash}, &c.shards[hash%shardCount], &c.latches[hash%latchCount]
}

// Get returns the value at an address, which belongs to the caller. On a miss it calls load, which must
// read the value from the store.
func (c *Cache) Get(a keyspace.Address, load func() []byte) []byte {
	k, shard, latch := c.locate(a)
	if value, hit := shard.get(k); hit {
		return value
	}
	before := latch.Load()
	value := load()
	if before%oneBegun == 0 {
		shard.addIf(latch, before, k, value, nowhere)
	}
	return value
}

// Write is a change to one key that the store is about to commit.
type Write struct {
	key   key
	shard *shard
	latch *atomic.Uint64
	begun latchState
	// was is where the key's entry lay, if it had one.
	was position
}

// BeginWrite removes a key, and keeps it out until the write's End. The store must not show the
// change before this has returned.
func (c *Cache) BeginWrite(a keyspace.Address) Write {
	k, shard, latch := c.locate(a)
	begun := latch.Add(oneBegun + oneWriter)
	return Write{key: k, shard: shard, latch: latch, begun: begun, was: shard.remove(k)}
}

// Address returns the address that is being written.
func (w Write) Address() keyspace.Address { return w.key.address }

// WasCached reports whether the key was in the cache. Such a key is worth a call to Refill.
func (w Write) WasCached() bool { return w.was != nowhere }

// Refill caches the value that was written, unless another write has overlapped this one. It may be
// called between the commit and End.
func (w Write) Refill(value []byte) {
	if w.begun%oneBegun == oneWriter {
		w.shard.addIf(w.latch, w.begun, w.key, value, w.was)
	}
}

// End must be called once the store shows the change.
func (w Write) End() { w.latch.Add(^(oneWriter - 1)) }

// WriteAny runs commit, which may change any keys, and leaves the cache empty. Ranges are deleted and
// replaced too seldom for it to be worth finding their keys.
func (c *Cache) WriteAny(commit func()) {
	for i := range c.latches {
		c.latches[i].Add(oneBegun + oneWriter)
	}
	for i := range c.shards {
		c.shards[i].clear()
	}
	commit()
	for i := range c.latches {
		c.latches[i].Add(^(oneWriter - 1))
	}
}

// Stats counts the lookups so far, and the memory that the cache has taken.
type Stats struct{ Hits, Misses, Bytes int64 }

// Stats returns the cache's figures.
func (c *Cache) Stats() (total Stats) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		total = Stats{total.Hits + s.stats.Hits, total.Misses + s.stats.Misses, total.Bytes + s.stats.Bytes}
		s.mu.Unlock()
	}
	return total
}
