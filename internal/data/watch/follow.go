package watch

import (
	"context"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// follower is a watcher while it sends its topic's editions.
type follower struct {
	*watcher
	// inStep is set once the watcher is no longer ahead of the last edition that it had. Until then, it
	// has to leave out the events that are older than what it has read by itself.
	inStep bool
	// offset counts the events that have been sent of the next edition, if that takes several responses.
	offset   int
	editions []*edition
	response Response
}

// follow sends editions until the next one is no longer kept.
func (w *watcher) follow(ctx context.Context) error {
	f := &follower{watcher: w}
	for {
		roomBytes, err := w.ready(ctx)
		if err != nil {
			return err
		}
		next, kept := f.take(roomBytes)
		if !kept {
			return errStartOver
		}
		if len(f.editions) == 0 {
			select {
			case <-next:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		sent, err := f.sendEditions(ctx, roomBytes)
		clear(f.editions) // a watcher that waits must hold no events
		if f.response = (Response{}); err == nil && !sent {
			err = w.pause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// take gets the next edition, and as many more as fit. If there is none, it returns what to wait for.
func (f *follower) take(roomBytes int) (next <-chan struct{}, kept bool) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	t, had := f.topic, f.had.Load()
	if f.editions = f.editions[:0]; had < t.horizon {
		return nil, false
	}
	for _, e := range t.editions[had-t.horizon:] {
		if roomBytes -= e.bytes; len(f.editions) > 0 && (roomBytes < 0 || f.offset > 0) {
			break
		}
		f.editions = append(f.editions, e)
	}
	if len(f.editions) == 0 && len(t.watchers) == 1 {
		t.trim()
	}
	return t.next, true
}

// sendEditions reports false if the sink refused the response.
func (f *follower) sendEditions(ctx context.Context, roomBytes int) (sent bool, err error) {
	last, now := f.editions[len(f.editions)-1], f.hub.now()
	events := last.events[f.offset:]
	if len(f.editions) > 1 {
		events = joinEditions(f.editions)
	} else if count := fitting(events, roomBytes); count < len(events) {
		f.response = Response{events: f.news(events[:count]), cursor: f.topic.cursors.write(f.at)}
		if sent, err = f.sendAny(ctx); sent {
			f.offset += count
		}
		return sent, err
	}

	at, inStep := last.at, true
	f.response = Response{events: f.news(events), cursor: last.cursor, synced: last.moment > f.summedAt && f.maySync(last.moment, now)}
	if !f.inStep {
		at = f.at
		for _, piece := range last.at {
			at = keyspace.Raise(at, piece.Range, piece.Value)
		}
		if inStep = slices.Equal(at, last.at) && last.moment > f.summedAt; !inStep {
			f.response.cursor = f.topic.cursors.write(at)
		}
	}
	if sent, err = f.sendAny(ctx); sent {
		f.at, f.inStep, f.offset = at, inStep, 0
		f.had.Store(last.number)
	}
	return sent, err
}

// sendAny sends the response, unless it says nothing.
func (f *follower) sendAny(ctx context.Context) (sent bool, err error) {
	if len(f.response.events) == 0 && !f.response.synced {
		return true, nil
	}
	return f.send(ctx, &f.response)
}

// news returns those of some events that are not older than what the watcher has shown.
func (f *follower) news(events []event) []event {
	if f.inStep {
		return events
	}
	return slices.DeleteFunc(slices.Clone(events), func(e event) bool {
		shown, _ := f.at.Find(e.address)
		if e.salted {
			return shown.After(e.at) || f.summedAt != 0 && e.summedAt <= f.summedAt
		}
		return !e.at.After(shown)
	})
}

// fitting returns how many of some events fit into a response, which is at least one if there are any.
func fitting(events []event, roomBytes int) int {
	for i := range events {
		if roomBytes -= len(events[i].wire); roomBytes < 0 {
			return max(i, 1)
		}
	}
	return len(events)
}

func joinEditions(editions []*edition) (events []event) {
	for _, e := range editions {
		events = append(events, e.events...)
	}
	events, _ = latestOfEach(events)
	return events
}
