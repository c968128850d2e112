package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxCachedKeys bounds the state, which every node gets whole.
const maxCachedKeys = 64

// CachedKeys keeps the keys for which an operator has allowed stale reads for a while.
type CachedKeys struct {
	store  *stateStore
	events *eventLog
	clock  *clock.Clock
}

// Allow permits stale reads of a key for a while, in place of any earlier permission.
func (k *CachedKeys) Allow(address keyspace.Address, staleness, duration time.Duration) (until time.Time, err error) {
	until = k.clock.Now().Add(duration)
	err = k.store.update(func(state *peerpb.ClusterState) error {
		others := slices.DeleteFunc(state.CachedKeys, func(key *peerpb.CachedKey) bool { return keyspace.Address(key.GetAddress()) == address })
		if len(others) >= maxCachedKeys {
			return refusal("%d keys are cached by operators, which is the limit; shorten the time of one", maxCachedKeys)
		}
		state.CachedKeys = append(others, &peerpb.CachedKey{Address: []byte(address), Staleness: int64(staleness), Until: until.UnixNano()})
		return nil
	})
	if err == nil {
		reason := fmt.Sprintf("An operator allows reads that set no max_staleness to be up to %s old, for the next %s.",
			settings.FormatDuration(staleness), settings.FormatDuration(duration))
		k.events.emit(aboutKey(&pb.Event{Action: "cache", Reason: reason}, address))
	}
	return until, err
}

// expire removes the permissions whose time is over, and emits their events. Each node ends a
// permission on time by itself.
func (k *CachedKeys) expire() error {
	now := k.clock.Now().UnixNano()
	return k.store.amend(func(state *peerpb.ClusterState) (events []*pb.Event, _ error) {
		state.CachedKeys = slices.DeleteFunc(state.CachedKeys, func(key *peerpb.CachedKey) bool {
			if key.GetUntil() > now {
				return false
			}
			const reason = "The time for which an operator allowed stale reads is over. Reads are linearizable again."
			events = append(events, aboutKey(&pb.Event{Action: "cache", Reason: reason}, keyspace.Address(key.GetAddress())))
			return true
		})
		return events, nil
	})
}
