package syncx

import (
	"context"
	"time"
)

var firstBeat = time.Now()

// UntilBeat returns the time to the next beat of an interval, which is at most that interval. All beats
// in a process count from one moment. So loops whose intervals divide each other wake together, and on
// an idle node waking is most of their cost.
func UntilBeat(interval time.Duration) time.Duration {
	past := time.Since(firstBeat) % interval
	if past < 0 { // virtual time may begin earlier
		past += interval
	}
	return interval - past
}

// AwaitBeat sleeps until the next beat of an interval. It reports false if the context ends first.
func AwaitBeat(ctx context.Context, interval time.Duration) bool {
	return Sleep(ctx, UntilBeat(interval))
}
