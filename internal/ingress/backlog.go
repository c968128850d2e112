package ingress

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/wire"
)

// backlogCheck is how often a stream is looked at while it has replies that have not left.
const backlogCheck = 100 * time.Millisecond

// backlog watches a stream for a caller that sends requests and reads no replies. The handler then
// stops receiving, or returns, but gRPC keeps the stream and buffers up to a whole flow-control
// window of requests. So the window is counted against the budget, and if there is no room for it
// the connection is closed, since nothing else frees it.
//
// It is the pool of the stream's replies, which is how it sees them leave.
type backlog struct {
	pool replyPool
	// receiving is set while the handler waits for a request.
	receiving atomic.Bool

	mu sync.Mutex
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
	return b.pool.Get(size)
}

func (b *backlog) Put(buffer *[]byte) {
	b.pool.Put(buffer)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unsent, b.moved = b.unsent-1, true
}

func (b *backlog) check() {
	b.mu.Lock()
	defer b.mu.Unlock()
	account := b.pool.account
	switch {
	case b.unsent == 0 || b.receiving.Load():
		account.give(requestBytes, b.windowBytes)
		b.windowBytes = 0
	case b.moved || b.windowBytes > 0:
	case account.take(requestBytes, wire.StreamWindowBytes):
		b.windowBytes = wire.StreamWindowBytes
	default:
		account.hangUp()
	}
	if b.watching, b.moved = b.unsent > 0 && !account.isClosed(), false; b.watching {
		time.AfterFunc(backlogCheck, b.check)
	}
}
