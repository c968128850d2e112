package route

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A link notices a node that has gone silent, but not one that answers pings and sits on an
// operation. So each attempt has a time limit, after which another is sent beside it. The overdue
// attempt is not forgotten: whichever answers first settles the call, so a slow node is never cut
// off, and a write stays in doubt for as long as any of its attempts is unanswered.

const (
	// An attempt is overdue after attemptTimeout, or after half the time that its call has left if
	// that is less, but never before shortestAttempt.
	attemptTimeout  = 2 * time.Second
	shortestAttempt = 500 * time.Millisecond
	// The limit doubles with each attempt that is still unanswered, up to longestAttempt.
	longestAttempt = 8 * time.Second
	// A call has at most this many unanswered attempts.
	maxOpenAttempts = 8
)

var overdue = operation.Refusal(pb.Code_CODE_UNKNOWN, "a node took too long to answer")

// attempts gathers the results of one call's attempts. It is reused once all have been answered.
type attempts struct {
	results chan *pb.Result
	done    func(*pb.Result)
	timer   *time.Timer
	// open counts the attempts whose results have not been taken.
	open int
}

func newAttempts() *attempts {
	a := &attempts{results: make(chan *pb.Result, maxOpenAttempts), timer: time.NewTimer(attemptTimeout)}
	a.done = func(result *pb.Result) { a.results <- result }
	return a
}

// await returns the next result of any open attempt, or overdue. It returns nil if the context ends first.
func (a *attempts) await(ctx context.Context) *pb.Result {
	limit := min(attemptTimeout<<(a.open-1), longestAttempt)
	if deadline, bounded := ctx.Deadline(); bounded {
		limit = min(limit, max(time.Until(deadline)/2, shortestAttempt))
	}
	a.timer.Reset(limit)
	select {
	case result := <-a.results:
		a.open--
		return result
	case <-a.timer.C:
		return overdue
	case <-ctx.Done():
		return nil
	}
}
