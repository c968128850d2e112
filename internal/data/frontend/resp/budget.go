package resp

import "sync/atomic"

// allowanceBytes is what a connection may hold without asking. It takes more from the budget in steps of the same size.
const allowanceBytes = 64 << 10

// budget is the memory that all of a server's connections share.
type budget struct{ free atomic.Int64 }

// share is what one holder has taken of a budget. It is not safe for concurrent use.
type share struct {
	budget *budget
	bytes  int64
}

// fit grows or shrinks the share to cover a number of bytes. It reports false if the budget has no room.
func (s *share) fit(bytes int) bool {
	more := int64(bytes/allowanceBytes*allowanceBytes) - s.bytes
	if more == 0 {
		return true
	}
	if s.budget.free.Add(-more) < 0 && more > 0 {
		s.budget.free.Add(more)
		return false
	}
	s.bytes += more
	return true
}

// A request of up to smallRequestBytes is read even if the budget has no room.
const smallRequestBytes = 16 << 10

// holdings is the memory that one connection holds. Each of its parts keeps its own figure up to date.
type holdings struct {
	share share
	// requestBytes is the size of the request that is being read or dispatched.
	requestBytes int
	// These are the pipeline's run, the commands that MULTI has queued, the watched keys and the unsent replies.
	runBytes, queuedBytes, watchedBytes, replyBytes int
}

// fit makes the connection's share of the budget cover all that it holds, and some more bytes.
func (h *holdings) fit(more int) bool {
	return h.share.fit(more + h.requestBytes + h.runBytes + h.queuedBytes + h.watchedBytes + h.replyBytes)
}

// reserve never refuses a small request, which may be the EXEC that frees the memory. Whatever keeps such a
// request asks the budget itself.
func (h *holdings) reserve(bytes int) bool {
	h.requestBytes += bytes
	return h.fit(0) || h.requestBytes <= smallRequestBytes
}
