package recordcache

import (
	"bytes"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// model is a store that a test changes in the middle of reads, and reads in the middle of writes.
type model struct {
	t         *rapid.T
	cache     *Cache
	addresses []keyspace.Address
	values    map[keyspace.Address][]byte
	writes    int
}

// crowded returns addresses of one shard. Half of them also share a latch.
func crowded(c *Cache, n int) (addresses []keyspace.Address) {
	for i := 0; len(addresses) < n; i++ {
		a := keyspace.Address(fmt.Sprint(i))
		if _, shard, latch := c.locate(a); shard == &c.shards[0] && (len(addresses)%2 == 0) == (latch == &c.latches[0]) {
			addresses = append(addresses, a)
		}
	}
	return addresses
}

func (m *model) change(a keyspace.Address) []byte {
	m.writes++
	size := rapid.SampledFrom([]int{0, 10, 5000, 8000, maxEntryBytes}).Draw(m.t, "bytes")
	m.values[a] = bytes.Repeat([]byte{byte(m.writes)}, size)
	return m.values[a]
}

// meanwhile takes a few steps, each of which may have steps of its own in the middle.
func (m *model) meanwhile(depth int) {
	for range rapid.IntRange(0, depth).Draw(m.t, "steps") {
		m.step(depth - 1)
	}
}

func (m *model) step(depth int) {
	a := rapid.SampledFrom(m.addresses).Draw(m.t, "address")
	switch kind := rapid.IntRange(0, 15).Draw(m.t, "kind"); {
	case kind < 10:
		want := m.values[a]
		got := m.cache.Get(a, func() []byte {
			m.meanwhile(depth)
			want = m.values[a]
			m.meanwhile(depth)
			return bytes.Clone(want)
		})
		if !bytes.Equal(got, want) {
			m.t.Fatalf("%s reads as %d bytes of %.1v, want %d of %.1v", string(a), len(got), got[:min(len(got), 1)], len(want), want[:min(len(want), 1)])
		}
		clear(got) // the value belongs to the caller
	case kind < 15:
		write := m.cache.BeginWrite(a)
		m.meanwhile(depth)
		value := m.change(a)
		m.meanwhile(depth)
		if write.WasCached() {
			write.Refill(value)
		}
		m.meanwhile(depth)
		write.End()
	default:
		m.cache.WriteAny(func() {
			m.meanwhile(depth)
			m.change(a)
			m.meanwhile(depth)
		})
	}
}

func TestAHitIsWhatTheStoreHoldsHoweverReadsAndWritesOverlap(t *testing.T) {
	first := New(0)
	addresses, hits := crowded(first, 12), int64(0)
	rapid.Check(t, func(t *rapid.T) {
		m := &model{t: t, cache: New(0), values: map[keyspace.Address][]byte{}}
		m.cache.seed, m.addresses = first.seed, addresses[:rapid.IntRange(1, len(addresses)).Draw(t, "addresses")]
		for range 100 {
			m.step(2)
		}
		hits += m.cache.Stats().Hits
	})
	if hits == 0 {
		t.Error("the cache was never hit")
	}
}

func TestAFloodOfColdKeysKeepsPopularOnesAndStaysInItsBudget(t *testing.T) {
	const budget, popular = 32 << 20, 500
	c, loads := New(budget), 0
	valueOf := func(a keyspace.Address) []byte { return fmt.Appendf(nil, "%300s", string(a)) }
	for i := range 300_000 {
		for _, a := range []keyspace.Address{keyspace.Address(fmt.Sprint("cold/", i)), keyspace.Address(fmt.Sprint("hot/", i%popular))} {
			if got := c.Get(a, func() []byte { loads++; return valueOf(a) }); !bytes.Equal(got, valueOf(a)) {
				t.Fatalf("%s reads as %q", string(a), got)
			}
		}
	}
	// A full bucket drops its oldest entry, which now and then is a popular one.
	if stats := c.Stats(); stats.Bytes > budget || stats.Bytes < budget*3/4 || stats.Misses != int64(loads) || loads > 300_000+popular*3/2 {
		t.Errorf("after %d loads: %+v", loads, stats)
	}
}

func TestRewritingTheSameKeysTakesNoMoreMemory(t *testing.T) {
	c := New(64 << 20)
	var afterOne int64
	for round := range 50 {
		value := bytes.Repeat([]byte{byte(round)}, 300)
		for i := range 2000 {
			a := keyspace.Address(fmt.Sprint(i))
			write := c.BeginWrite(a)
			write.Refill(value)
			write.End()
			if got := c.Get(a, func() []byte { return nil }); !bytes.Equal(got, value) {
				t.Fatalf("in round %d, key %d reads as %.1v", round, i, got)
			}
		}
		if round == 0 {
			afterOne = c.Stats().Bytes
		}
	}
	if got := c.Stats().Bytes; got != afterOne {
		t.Errorf("the cache grew from %d to %d bytes", afterOne, got)
	}
}

func TestRefillingAnEmptiedCacheTakesNoMoreMemory(t *testing.T) {
	const keys = 20_000
	c := New(64 << 20)
	var afterOne int64
	for round := range 20 {
		value, loads := bytes.Repeat([]byte{byte(round)}, 300), 0
		for i := range 2 * keys {
			if got := c.Get(keyspace.Address(fmt.Sprint(i%keys)), func() []byte { loads++; return value }); !bytes.Equal(got, value) {
				t.Fatalf("in round %d, key %d reads as %.1v", round, i%keys, got)
			}
		}
		if loads > keys+keys/100 { // a full bucket drops an entry
			t.Fatalf("round %d loaded %d keys %d times", round, keys, loads)
		}
		if round == 0 {
			afterOne = c.Stats().Bytes
		}
		// Entries now start in the middle of a chunk, which may take one more for each shard.
		if got := c.Stats().Bytes; got > afterOne+shardCount*chunkBytes {
			t.Fatalf("by round %d, the cache has grown from %d to %d bytes", round, afterOne, got)
		}
		c.WriteAny(func() {})
	}
}
