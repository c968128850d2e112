package agent

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// steadyInterval is the time between reports while nothing changes.
	steadyInterval = time.Second
	// For livelyTime after a change, the node reports every hotspot.ReportInterval.
	livelyTime = 3 * time.Second
	// lookInterval is how often the node compares its load with its last report.
	lookInterval = 200 * time.Millisecond
	// minReportGap bounds the reports that a run of changes can cause.
	minReportGap = 100 * time.Millisecond
)

// schedule decides when a node reports: at once when something has changed, and otherwise seldom.
// One goroutine uses it.
type schedule struct {
	// news receives when the node's replicas have changed, and asked when the controller wants a report.
	news, asked <-chan struct{}
	// loadChanged reports whether the node's load is no longer what it last reported.
	loadChanged func() bool
	// pushed reports whether the controller is sure to push new states. If not, they come only with reports.
	pushed    func() bool
	changedAt time.Time
}

// await returns when the report after the one that began at a time is due. It reports whether the
// reason is a change, on which the controller should plan at once.
func (s *schedule) await(ctx context.Context, last time.Time) (changed bool) {
	due := last.Add(steadyInterval)
	if last.Sub(s.changedAt) < livelyTime || !s.pushed() {
		due = last.Add(hotspot.ReportInterval)
	}
	syncx.Sleep(ctx, minReportGap-time.Since(last))
	for !changed {
		select {
		case <-ctx.Done():
			return false
		case <-s.asked:
			return false
		case <-s.news:
			changed = true
		case <-time.After(min(syncx.UntilBeat(lookInterval), time.Until(due))):
			if changed = s.loadChanged(); !changed && time.Until(due) <= 0 {
				return false
			}
		}
	}
	s.changedAt = time.Now()
	return true
}
