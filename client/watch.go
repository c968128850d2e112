package client

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A node that is well sends something every second. One that has been silent for watchSilence is given up.
	watchSilence = 3 * time.Second
	// A watch is stale once it has gone this long without being synced.
	watchStaleAfter = 5 * time.Second
	// The pause before a watch is resumed doubles with each failure in a row.
	firstResumePause, longestResumePause = 10 * time.Millisecond, 500 * time.Millisecond
	// maxAvoidedNodes bounds the nodes of which a watch remembers that they have failed it.
	maxAvoidedNodes = 8
)

// Cursor is a point in a watch, from which a watch of the same keys can go on.
type Cursor string

// Event is a key's latest state. If Deleted is set, the item has only its key.
type Event struct {
	Item
	Deleted bool
}

// Changes is one update from a watch. Whoever applies them in order has a copy of the watched keys.
type Changes struct {
	// Reset means: forget all that you hold, before you apply the events.
	Reset  bool
	Events []Event
	// Synced means that with these events, the copy has every write that was acknowledged before the previous
	// synced update was sent or, for the first, before the watch began. One comes about every second.
	Synced bool
	// Stale is set, in an update without events, once the watch has failed to sync for 5 s. It says why.
	// The watch goes on trying, and the copy may be out of date until the next synced update.
	Stale error
	// Cursor is where to resume once this update has been applied.
	Cursor Cursor
}

// WatchOption adjusts a watch. [Prefix], [Start], [End] and [KeysOnly] are such options too.
type WatchOption interface{ applyToWatch(*watchOptions) }

type watchOptions struct {
	scanOptions
	cursor      Cursor
	changesOnly bool
}

func (o ScanOption) applyToWatch(w *watchOptions) {
	if o.apply != nil {
		o.apply(&w.scanOptions)
	}
}

type watchOption func(*watchOptions)

func (o watchOption) applyToWatch(w *watchOptions) { o(w) }

// ResumeFrom sends only the keys that have changed since a cursor, or else a reset and all keys. An empty
// cursor does nothing.
func ResumeFrom(cursor Cursor) WatchOption {
	return watchOption(func(o *watchOptions) { o.cursor = cursor })
}

// ChangesOnly skips the keys that are there already, after a reset too.
func ChangesOnly() WatchOption { return watchOption(func(o *watchOptions) { o.changesOnly = true }) }

// Watch yields the keys of a prefix, a range or the whole tenant, and then their latest states as they change.
// A key never goes back, but states that are soon replaced may be left out. The watch resumes by itself when a
// node fails, and goes on until the loop is left or the context ends. An error is the last thing that it yields.
func (t Tenant) Watch(ctx context.Context, options ...WatchOption) iter.Seq2[Changes, error] {
	return t.watch(ctx, nil, options)
}

// WatchKey is [Tenant.Watch] for one key.
func (t Tenant) WatchKey(ctx context.Context, key string, options ...WatchOption) iter.Seq2[Changes, error] {
	return t.watch(ctx, &key, options)
}

func (t Tenant) watch(ctx context.Context, key *string, options []WatchOption) iter.Seq2[Changes, error] {
	return func(yield func(Changes, error) bool) {
		request, err := t.watchRequest(key, options)
		if err != nil {
			yield(Changes{}, invalid(err))
			return
		}
		w := &watch{router: t.router, request: request, yield: yield, staleAt: time.Now().Add(watchStaleAfter)}
		if err := w.run(ctx); !errors.Is(err, errLoopLeft) {
			yield(Changes{Cursor: Cursor(request.Cursor)}, err)
		}
	}
}

func (t Tenant) watchRequest(key *string, options []WatchOption) (*pb.WatchRequest, error) {
	var o watchOptions
	for _, option := range options {
		if option != nil {
			option.applyToWatch(&o)
		}
	}
	if o.reverse || o.limit != 0 {
		return nil, errors.New("a watch takes neither Reverse nor Limit")
	}
	request := &pb.WatchRequest{
		Tenant: t.name, Prefix: []byte(o.prefix), Start: []byte(o.start), End: []byte(o.end),
		Cursor: string(o.cursor), KeysOnly: o.keysOnly, ChangesOnly: o.changesOnly,
	}
	if err := checkCursor(o.cursor); err != nil {
		return nil, err
	}
	if key != nil {
		request.Key = []byte(*key)
		return request, operation.CheckOp(&peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: t.name, Key: request.Key})
	}
	_, err := route.NewScan(t.name, request.Prefix, request.Start, request.End)
	return request, err
}

// checkCursor refuses what could not even be sent. The node checks the rest.
func checkCursor(cursor Cursor) error {
	for i := range len(cursor) {
		if cursor[i] > '~' || i == operation.MaxValueBytes {
			return errors.New("cursor is damaged, or is not from a watch")
		}
	}
	return nil
}

var (
	errLoopLeft = errors.New("the caller has left the loop")
	errSilent   = errors.New("the node has gone silent")
	errNewToken = errors.New("the token has changed")
	errBehind   = errors.New("the watch has been catching up for 5 s")
)

// watch is one loop over a watch, through any number of streams.
type watch struct {
	router *route.Router
	// request has the last cursor that the caller has been given.
	request *pb.WatchRequest
	yield   func(Changes, error) bool
	// failed has the nodes that have failed the watch since it was last synced.
	failed []keyspace.NodeID
	pause  time.Duration
	// staleAt is zero once the caller has been told.
	staleAt time.Time
	// current is set from a synced update until the caller is told that the watch is stale.
	current bool
	// movedAt is when the watch last left a stream because the token had changed.
	movedAt time.Time
}

func (w *watch) run(ctx context.Context) error {
	for {
		secret := w.router.Token().Secret()
		failure := w.stream(ctx, secret)
		switch code := status.Code(failure); {
		case errors.Is(failure, errLoopLeft):
			return failure
		case ctx.Err() != nil:
			return errorOf(ctx, operation.Refusal(pb.Code_CODE_UNREACHABLE, "the watch's context has ended"))
		case w.router.Closed().Err() != nil:
			return errorOf(ctx, operation.Refusal(pb.Code_CODE_UNREACHABLE, "the client is closed"))
		case errors.Is(failure, errNewToken):
			w.movedAt = time.Now()
			continue
		case code == codes.Unauthenticated && w.router.Token().Refresh(ctx, 0) != secret:
			w.movedAt = time.Now()
		case code == codes.Unauthenticated && time.Since(w.movedAt) < time.Second: // another node may know the new secret already
		case code == codes.InvalidArgument, code == codes.Unauthenticated, code == codes.PermissionDenied,
			code == codes.FailedPrecondition, code == codes.Unimplemented:
			if !isOtherCluster(failure) {
				return watchError(ctx, failure)
			}
		}
		if !w.tellIfStale(ctx, failure) {
			return errLoopLeft
		}
		w.router.Refresh()
		w.pause = min(max(2*w.pause, firstResumePause), longestResumePause)
		syncx.Sleep(ctx, w.pause/2+rand.N(w.pause/2))
	}
}

// tellIfStale reports false if the caller has left the loop.
func (w *watch) tellIfStale(ctx context.Context, why error) bool {
	if w.staleAt.IsZero() || time.Now().Before(w.staleAt) {
		return true
	}
	w.staleAt, w.current = time.Time{}, false
	return w.yield(Changes{Stale: watchError(ctx, why), Cursor: Cursor(w.request.Cursor)}, nil)
}

// silenceTimeout returns how long a node may be silent, if the caller has yet to be told when the watch is stale.
func (w *watch) silenceTimeout() time.Duration {
	return min(max(time.Until(w.staleAt), time.Second), watchSilence)
}

// stream follows the watch at one node, and returns why that has ended. It leaves the stream once the
// token is no longer the given secret, and the node takes the new one.
func (w *watch) stream(ctx context.Context, secret string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A new stream may take as long as the node itself allows. While the copy counts as current, it has only
	// until the caller must be told otherwise.
	timeout := watchStaleAfter + time.Second
	if !w.staleAt.IsZero() {
		timeout = w.silenceTimeout()
	}
	silence := time.AfterFunc(timeout, func() { cancel(errSilent) })
	defer silence.Stop()
	stream, node, err := w.router.OpenWatch(ctx, w.request, w.failed)
	for err == nil {
		var response *pb.WatchResponse
		if response, err = stream.Recv(); err != nil {
			break
		}
		silence.Stop()
		// A node does not end a stream that is catching up, however long that takes.
		if !w.deliver(response) || w.current && !w.tellIfStale(ctx, errBehind) {
			return errLoopLeft
		}
		if response.Synced && w.router.Token().Secret() != secret && w.router.TakesToken(ctx, node) {
			return errNewToken
		}
		if timeout = watchSilence; w.current {
			timeout = w.silenceTimeout()
		}
		silence.Reset(timeout)
	}
	w.failed = append(w.failed[max(0, len(w.failed)+1-maxAvoidedNodes):], node)
	if errors.Is(context.Cause(ctx), errSilent) {
		return errSilent
	}
	return err
}

func (w *watch) deliver(response *pb.WatchResponse) bool {
	update := Changes{Reset: response.Reset_, Synced: response.Synced, Cursor: Cursor(response.Cursor)}
	if len(response.Events) > 0 {
		update.Events = make([]Event, len(response.Events))
	}
	for i, e := range response.Events {
		update.Events[i] = Event{Item: Item{Key: string(e.Key), Value: e.Value, Version: Version(e.Version)}, Deleted: e.Deleted}
		if e.ExpireTime != nil {
			update.Events[i].ExpireTime = time.Unix(e.ExpireTime.Seconds, int64(e.ExpireTime.Nanos))
		}
	}
	if w.request.Cursor = response.Cursor; response.Synced {
		w.failed, w.pause, w.staleAt, w.current = w.failed[:0], 0, time.Now().Add(watchStaleAfter), true
	}
	return w.yield(update, nil)
}
