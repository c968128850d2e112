package watch

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A watch ends once it has gone staleTimeout without being synced. Time in which it lists or catches
	// up, or waits for its client to read, does not count.
	staleTimeout = 5 * time.Second
	// A watcher is told that it is synced no more often than every syncedGap.
	syncedGap = 150 * time.Millisecond
	// longestRefusalPause bounds the pause after a response was refused.
	longestRefusalPause = time.Second
)

var unsynced = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the watch could not be synced for 5 s; resume it from its last cursor")

// Sink takes one watcher's responses.
type Sink interface {
	// Ready waits until the previous response has left the node. It returns how many bytes of events the
	// next may have, though that may always have one event, and how long it has waited.
	Ready(context.Context) (roomBytes int, waited time.Duration, err error)
	// Send returns a refusal if the response cannot be sent just now. It does not keep the response.
	Send(context.Context, *Response) (refusal *pb.Result, err error)
}

// watcher is one watch. Only its own goroutine changes it.
type watcher struct {
	hub   *Hub
	topic *topic
	sink  Sink
	// had is the number of the last edition that the watcher has sent, or has no need of.
	had atomic.Uint64
	// syncedAt is when the watcher last sent synced, or else when it began.
	syncedAt   atomic.Int64
	everSynced bool
	// giveUpAt is when the watch ends unless it gets further, and refusal is what it last met with.
	giveUpAt instant
	refusal  *pb.Result

	// at is how far the client has been shown each range, and layout has the spans that were made by then.
	at     keyspace.Revisions
	layout layout
	// heard also has the spans that may have been made after some of lane 0 was read.
	heard layout
	// While skipping, ranges that have no revision get one without being listed.
	changesOnly, skipping bool
	// mustReset is set if the next response has to tell the client to forget what it has.
	mustReset bool
	// summedAt is when the watcher last finished reading a salted counter by itself.
	summedAt instant
	sentAt   instant
}

// Serve sends a watch's responses until the context ends or the sink fails. A watch that cannot go on ends with
// a *route.Error.
func (h *Hub) Serve(ctx context.Context, request Request, sink Sink) error {
	now := h.now()
	w := &watcher{
		hub: h, sink: sink, giveUpAt: now + staleTimeout, sentAt: now, layout: request.unbucketed(), heard: request.unbucketed(),
		changesOnly: request.ChangesOnly, skipping: request.ChangesOnly,
	}
	w.syncedAt.Store(int64(now))
	h.enter(w, subject{request.Keys, request.KeysOnly})
	defer h.leave(w)
	if resumed := request.resumed; resumed != nil && resumed.cluster == h.cluster {
		w.at, w.skipping = resumed.at, false
	} else if resumed != nil {
		w.reset()
	}
	for {
		err := w.catchUp(ctx)
		if err == nil {
			err = w.follow(ctx)
		}
		if errors.Is(err, errForgotten) {
			w.reset()
		} else if !errors.Is(err, errStartOver) {
			return err
		}
	}
}

// errStartOver sends a watcher back to catching up.
var errStartOver = errors.New("the watcher has to catch up again")

func (w *watcher) reset() {
	w.at, w.layout, w.skipping = nil, w.topic.unbucketed(), w.changesOnly
	if !w.mustReset {
		w.mustReset = true
		w.hub.resets.Add(1)
		w.hub.mu.Lock()
		defer w.hub.mu.Unlock()
		w.topic.resets++
	}
}

// ready waits for the client to take the previous response.
func (w *watcher) ready(ctx context.Context) (roomBytes int, err error) {
	roomBytes, waited, err := w.sink.Ready(ctx)
	if w.giveUpAt += waited; err != nil {
		return 0, err
	}
	return roomBytes, w.checkTime()
}

func (w *watcher) checkTime() error {
	switch {
	case w.hub.now() < w.giveUpAt:
		return nil
	case w.refusal != nil:
		return route.Err(w.refusal)
	}
	return route.Err(unsynced)
}

// maySync reports whether the client may be told that it is synced, once it has all writes from before a moment.
// That moment lies after the previous synced was sent, which gives the client a bound that it can observe.
func (w *watcher) maySync(moment, now instant) bool {
	last := instant(w.syncedAt.Load())
	return moment > last && now-moment < staleTimeout && (!w.everSynced || now-last >= syncedGap)
}

// send reports whether a response was sent. If not, the caller must pause before it tries again.
func (w *watcher) send(ctx context.Context, response *Response) (sent bool, err error) {
	response.reset = w.mustReset
	if w.refusal, err = w.sink.Send(ctx, response); err != nil || w.refusal != nil {
		return false, err
	}
	if w.mustReset, w.sentAt = false, w.hub.now(); response.synced {
		w.syncedAt.Store(int64(w.sentAt))
		w.everSynced, w.giveUpAt = true, w.sentAt+staleTimeout
	}
	w.hub.responses.Add(1)
	w.hub.events.Add(uint64(len(response.events)))
	return true, nil
}

// pause follows a page that could not be read, or a response that could not be sent.
func (w *watcher) pause(ctx context.Context) error {
	pause := retryPause
	if w.refusal != nil {
		pause = min(max(operation.RetryAfter(w.refusal), pause), longestRefusalPause)
	}
	if !syncx.Sleep(ctx, pause+rand.N(pause/2)) {
		return ctx.Err()
	}
	return nil
}
