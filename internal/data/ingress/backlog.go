package ingress

import (
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// backlogCheck is how often a stream is looked at while it has replies that have not left.
const backlogCheck = 100 * time.Millisecond

// handlerState is what a stream's handler does about requests.
type handlerState int

const (
	receiving handlerState = iota
	handling               // it has a request, and will ask for another
	stopped                // it will ask for no more, though the caller may send them
	finished               // the caller has sent its last
)

// backlog watches a stream for a caller that sends requests and reads no replies. The handler then
// stops receiving, or returns, but gRPC keeps the stream and buffers up to a whole flow-control
// window of requests. So the window is counted against the budget, and if there is no room for it
// the connection is closed, since nothing else frees it.
//
// It is the pool of the stream's replies, which is how it sees them leave.
type backlog struct {
	pool replyPool
	// ahead is nil if the handler may take long over a request, and so must not hold up its connection.
	ahead *readAhead

	mu    sync.Mutex
	state handlerState
	// holding is set while the stream counts as busy in ahead.
	holding bool
	// unsent counts the replies that have not left, and moved is set if one has since the last check.
	unsent int
	moved  bool
	// watching is set while a check is due.
	watching    bool
	windowBytes int64
}

func (b *backlog) Get(size int) *[]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unsent++; !b.watching {
		b.watching, b.moved = true, false
		time.AfterFunc(backlogCheck, b.check)
	}
	b.holdConnection()
	return b.pool.Get(size)
}

func (b *backlog) Put(buffer *[]byte) {
	b.pool.Put(buffer)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unsent, b.moved = b.unsent-1, true
	b.holdConnection()
}

// setState does nothing to a nil backlog.
func (b *backlog) setState(state handlerState) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state != finished {
		b.state = state
	}
	b.holdConnection()
}

// holdConnection stops the reading of the connection while the handler is not receiving. Once the
// stream's window has been counted against the budget, the connection is read again, because that is
// how the node learns that the client takes replies again. The caller holds mu.
func (b *backlog) holdConnection() {
	unread := b.state == handling || b.state == stopped && b.unsent > 0
	switch hold := b.ahead != nil && unread && b.windowBytes == 0; {
	case hold && !b.holding:
		b.holding = true
		b.ahead.addBusy(1)
	case !hold && b.holding:
		b.holding = false
		b.ahead.addBusy(-1)
	}
}

func (b *backlog) check() {
	b.mu.Lock()
	defer b.mu.Unlock()
	account := b.pool.account
	switch {
	case b.unsent == 0 || b.state == receiving || b.state == finished:
		account.give(streamedBytes, b.windowBytes)
		b.windowBytes = 0
	case b.moved || b.windowBytes > 0:
	case account.take(streamedBytes, rpc.StreamWindowBytes):
		b.windowBytes = rpc.StreamWindowBytes
	default:
		account.hangUp()
	}
	b.holdConnection()
	if b.watching, b.moved = b.unsent > 0 && !account.closed.Load(), false; b.watching {
		time.AfterFunc(backlogCheck, b.check)
	}
}
