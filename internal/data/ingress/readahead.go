package ingress

import (
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// maxReadAheadBytes is how far a connection is read ahead of a handler that is busy.
	maxReadAheadBytes = 128 << 10
	// framingBytes is more than a request usually takes on a connection beside its own bytes.
	framingBytes = 512
)

// readAhead stops the reading of a connection while its streams' handlers fall behind. gRPC would
// buffer a whole flow-control window for each stream. This leaves those bytes with the sender,
// and yet keeps the window large, which distant callers need.
type readAhead struct {
	// bytes estimates what has been read from the connection and not yet by any call. If it is too
	// high, the connection only waits a little more often.
	bytes atomic.Int64

	mu      sync.Mutex
	changed sync.Cond
	// busy counts the streams whose requests nobody is reading just now.
	busy   int
	closed bool
}

func newReadAhead() *readAhead {
	r := new(readAhead)
	r.changed.L = &r.mu
	return r
}

// await returns once more may be read from the connection.
func (r *readAhead) await() {
	if r.bytes.Load() <= maxReadAheadBytes {
		return
	}
	runtime.Gosched() // a handler that these bytes are for may not have run yet
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.busy == 0 { // they are part of a request that is being read, or were dropped
		r.bytes.Store(0)
	}
	for r.busy > 0 && !r.closed && r.bytes.Load() > maxReadAheadBytes {
		r.changed.Wait()
	}
}

// consumed notes that a call has read a request.
func (r *readAhead) consumed(bytes int64) {
	if left := r.bytes.Add(-bytes - framingBytes); left < 0 {
		r.bytes.CompareAndSwap(left, 0)
	}
}

func (r *readAhead) addBusy(streams int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.busy += streams; streams < 0 {
		r.changed.Signal()
	}
}

func (r *readAhead) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.changed.Signal()
}
