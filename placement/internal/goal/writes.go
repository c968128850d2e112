package goal

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
)

// watchWrites plans nothing. It tracks the keys that are write-hot, funnelled or salted, for the
// goals that funnel and salt them.
type watchWrites struct {
	idle
	keys map[keyspace.Address]*writtenKey
}

type writtenKey struct {
	// hotSince is zero while the key's writes are not hot, and funnelledSince while they are not funnelled.
	hotSince, funnelledSince time.Time
	// warmAt is when the key's writes were last too warm to release.
	warmAt time.Time
}

// isWriteHot also holds for a key with hot writes that has even more reads.
func isWriteHot(c *model.Cluster, key hotspot.KeyLoad) bool {
	return key.Diagnosis == hotspot.WriteHotKey || key.Diagnosis == hotspot.WriteHotCounter || key.Recent.WriteHeat() > c.Load.Hot
}

func (g *watchWrites) Watch(c *model.Cluster) {
	track := func(address keyspace.Address) {
		if g.keys[address] == nil {
			g.keys[address] = &writtenKey{warmAt: c.Now}
		}
	}
	for _, key := range c.Load.Keys {
		if isWriteHot(c, key) {
			track(key.Address)
		}
	}
	for _, address := range slices.AppendSeq(slices.Clone(c.Funnelled), c.SaltedKeys()) {
		track(address)
	}
	maps.DeleteFunc(g.keys, func(address keyspace.Address, w *writtenKey) bool {
		key, funnelled := c.Load.Key(address), slices.Contains(c.Funnelled, address)
		w.hotSince, w.funnelledSince = c.HeldSince(w.hotSince, isWriteHot(c, key)), c.HeldSince(w.funnelledSince, funnelled)
		if isWriteHot(c, key) || key.Recent.WriteHeat() >= c.Load.Hot/2 || c.HasNoReports() {
			w.warmAt = c.Now
		}
		return !funnelled && c.Salt(address) == nil && c.Since(w.warmAt) > time.Minute
	})
}
