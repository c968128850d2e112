package ingress

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// A stream's first replies may have firstPushBytes, and later ones one part in pushGrowth of all that it has
	// been sent. So a caller that never reads leaves only a small reply behind.
	firstPushBytes = 8 * kib
	pushGrowth     = 8
	// A reply may take one part in pushShare of what is left of its budget, or else leastPushBytes.
	pushShare      = 64
	leastPushBytes = 3 * kib / 2
)

// Pusher sends the replies of a stream that goes on unasked. It has one reply under way at a time, so
// what a slow caller has not read stays with the handler, which can then send it something newer instead.
// One goroutine uses it.
type Pusher struct {
	stream    grpc.ServerStream
	pool      pushPool
	underWay  bool
	sentBytes int64
}

// pushPool sees a reply leave.
type pushPool struct {
	replyPool
	left syncx.Signal
}

func (p *pushPool) Put(buffer *[]byte) {
	p.replyPool.Put(buffer)
	p.left.Raise()
}

// NewPusher takes a stream of a Server.
func NewPusher(stream grpc.ServerStream) *Pusher {
	return &Pusher{stream: stream, pool: pushPool{replyPool{RepliesOf(stream.Context()).account}, syncx.NewSignal()}}
}

// Ready waits until the previous reply has left. It returns how large the next should be at most, and how long it waited.
func (p *Pusher) Ready(ctx context.Context) (roomBytes int, waited time.Duration, err error) {
	if p.underWay {
		began := time.Now()
		select {
		case <-p.pool.left:
		case <-ctx.Done():
		}
		p.underWay, waited = false, time.Since(began)
	}
	m := &p.pool.budget.meters[replyBytes]
	free := connectionShare(m.limit) - m.used.Load()
	room := min(max(p.sentBytes/pushGrowth, firstPushBytes), free/pushShare, operation.MaxScanBytes)
	return int(max(room, leastPushBytes)), waited, ctx.Err()
}

// Push sends a reply of a known size, once the pusher is ready. It reports false if the budget has no room for it.
func (p *Pusher) Push(reply any, size int) (sent bool, err error) {
	if !p.pool.take(replyBytes, bufferBytes(size)) {
		p.pool.budget.sweep(time.Now()) // it may be this very connection that has stalled
		return false, nil
	}
	encoded, err := encode(&p.pool, reply, size)
	if err != nil {
		return false, err
	}
	p.underWay, p.sentBytes = true, p.sentBytes+int64(size)
	return true, p.stream.SendMsg(encoded)
}

// tooManyStreams refuses a stream for which a class has no room. For a watch, it states the limits.
func tooManyStreams(of class, b *budget) error {
	if of != watchClass {
		return errTooManyCalls
	}
	limit := b.meters[calls].limit
	message := fmt.Sprintf("too many watches are open: this node takes %d, and %d on one connection; use another node, or raise its --memory", limit, connectionShare(limit))
	return rpc.Failure{Code: codes.ResourceExhausted, Reason: "TOO_MANY_WATCHERS", Message: message, RetryAfter: time.Second}.Err()
}
