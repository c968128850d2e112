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
