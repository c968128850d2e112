package admission

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A node that has been short of CPU within shortMemory sends only promptRefusals refusals a second
	// without delay.
	promptRefusals = 100
	shortMemory    = 10 * time.Second
	longestStall   = 250 * time.Millisecond
	maxStalled     = 4096
)

type stalls struct {
	prompt  *rate.Limiter
	shortAt atomic.Int64 // an uptime, or 0
	count   atomic.Int64
}

// Stall delays the refusal of a plain call, if the node has no CPU to spare and is making very
// many. Such a refusal costs about as much as a read, so nothing else would slow down a caller
// that ignores RetryInfo.
func (a *Admitter) Stall(ctx context.Context, refusal *pb.Result) {
	s := &a.stalls
	if shortAt := time.Duration(s.shortAt.Load()); shortAt == 0 || a.uptime()-shortAt > shortMemory || s.prompt.Allow() {
		return
	}
	delay := min(operation.RetryAfter(refusal), longestStall)
	if deadline, bounded := ctx.Deadline(); bounded {
		delay = min(delay, time.Until(deadline)/2) // the caller must still learn that nothing was applied
	}
	defer s.count.Add(-1)
	if s.count.Add(1) <= maxStalled {
		syncx.Sleep(ctx, delay)
	}
}
