package controller

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// maxCachedKeys bounds the state, which every node gets whole.
const maxCachedKeys = 64

// CachedKeys keeps the keys for which an operator has allowed stale reads for a while.
type CachedKeys struct {
	store *stateStore
	clock *clock.Clock
}

// Allow permits stale reads of a key for a while, in place of any earlier permission.
func (k *CachedKeys) Allow(ctx context.Context, address keyspace.Address, staleness, duration time.Duration) (until time.Time, err error) {
	until = k.clock.Now().Add(duration)
	event := aboutKey("cache", address, "An operator allows reads that set no max_staleness to be up to %s old, for the next %s.",
		settings.FormatDuration(staleness), settings.FormatDuration(duration))
	return until, k.store.update(func(state *peerpb.ClusterState) error {
		others := slices.DeleteFunc(state.CachedKeys, func(key *peerpb.CachedKey) bool { return keyspace.Address(key.GetAddress()) == address })
		if len(others) >= maxCachedKeys {
			return refusal("%d keys are cached by operators, which is the limit; shorten the time of one", maxCachedKeys)
		}
		state.CachedKeys = append(others, &peerpb.CachedKey{Address: []byte(address), Staleness: int64(staleness), Until: until.UnixNano()})
		return nil
	}, by(ctx, event))
}

// expire removes the permissions whose time is over, and emits their events. Each node ends a
// permission on time by itself.
func (k *CachedKeys) expire() error {
	now := k.clock.Now().UnixNano()
	return k.store.review(func(state *peerpb.ClusterState) (events []metastore.Event) {
		state.CachedKeys = slices.DeleteFunc(state.CachedKeys, func(key *peerpb.CachedKey) bool {
			if key.GetUntil() > now {
				return false
			}
			events = append(events, aboutKey("cache", keyspace.Address(key.GetAddress()),
				"The time for which an operator allowed stale reads is over. Reads that set no max_staleness are linearizable again."))
			return true
		})
		return events
	})
}
