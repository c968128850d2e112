package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/feed"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// This file keeps each replica's feed in step with its records. watch.go reads it.

const (
	// All feeds of a node together may take one part in this many of its memory.
	feedShare        = 32
	feedTrimInterval = time.Second
	// maxClearedKeys bounds the keys that the feed names for one entry that deletes tenants. The
	// watches of any others are reset.
	maxClearedKeys = 10_000
)

func (s *shared) feedBudget() int { return int(s.queues.memoryBytes / feedShare) }

// newFeed returns a feed that begins at a state.
func (s *shared) newFeed(state *fsm.State) *feed.Feed {
	return feed.New(state.Range, state.Revision(), s.feedBudget())
}

func (s *shared) trimFeeds() {
	var feeds []*feed.Feed
	for _, r := range s.registry.all() {
		feeds = append(feeds, r.feed)
	}
	s.feedBytes.Store(int64(feed.Trim(feeds, s.feedBudget())))
}

// exportFeed returns what a snapshot carries of a replica's feed. The snapshot's view must have been
// taken already, so that the feed is not behind it.
func (s *shared) exportFeed(of keyspace.Descriptor) *peerpb.Feed {
	r := s.registry.all()[of.ID]
	if r == nil || s.config.Version.Protocol() < version.Watch {
		return nil
	}
	r.feedMu.Lock()
	defer r.feedMu.Unlock()
	return r.feed.Export(of.Range)
}

// commitToFeed commits the machine, and publishes its changes and its state as one step.
func (a *applier) commitToFeed(sync bool) (effects fsm.Effects, before *fsm.State) {
	a.feedMu.Lock()
	defer a.feedMu.Unlock()
	a.commits.Add(1)
	effects = a.machine.Commit(sync)
	a.commits.Add(1)
	a.feed.Append(a.machine.Range, a.machine.Revision(), effects.Changed)
	return effects, a.state.Swap(new(a.machine.State))
}

// feedClockReset resets the watches of a range that was under another epoch of the clock than the machine
// is now. Keys that a listing passed over as expired may be back.
func (a *applier) feedClockReset(r keyspace.Range, was clock.Epoch) {
	if was != a.machine.ClockEpoch {
		a.feed.Forget(r, a.machine.Revision())
	}
}

// feedCleared notes the keys of the ranges that the next commit empties.
func (a *applier) feedCleared(cleared []keyspace.Range) {
	view := a.config.Store.View()
	defer view.Close()
	var addresses []keyspace.Address
	for _, r := range cleared {
		for address := range view.Records(r, false) {
			if len(addresses) == maxClearedKeys {
				a.feed.Forget(keyspace.Range{Start: keyspace.Address(address), End: r.End}, a.machine.Revision())
				break
			}
			addresses = append(addresses, keyspace.Address(address))
		}
	}
	a.feed.Append(a.machine.Range, a.machine.Revision(), addresses)
}

// absorbFeed takes over the feed of a neighbour that the machine has just absorbed. Its replica, if there
// is one, has stopped.
func (a *applier) absorbFeed(right *Replica) {
	left := a.state.Load()
	a.feedClockReset(left.Range, left.ClockEpoch)
	absorbed := keyspace.Range{Start: left.Range.End, End: a.machine.Range.End}
	if right == nil {
		a.feed.Absorb(a.newFeed(&a.machine.State), absorbed)
	} else {
		a.feed.Absorb(right.feed, absorbed)
		a.feedClockReset(absorbed, right.state.Load().ClockEpoch)
	}
}

// FeedBytes returns how much memory the feeds of the node's replicas took a moment ago.
func (h *Host) FeedBytes() int { return int(h.feedBytes.Load()) }
