package check

import (
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// expirySlack is how far the moment of expiry may be off. It is far below the
// clock jumps that a run injects.
const expirySlack = time.Second

// missedItsKey reports whether an edit of an expiring key found the key gone. That counts as a read of it.
func missedItsKey(c history.Call) bool {
	return c.Request.Workload == history.Expiry && c.Request.IfVersion != nil && c.Reply.Reason == history.VersionMismatch
}

// checkExpiry requires a key to be there until its ttl has passed, and gone after.
func checkExpiry(calls []history.Call) Report {
	report := Report{Name: "expiry"}
	var early, late int
	for _, calls := range byKey(filter(calls, func(c history.Call) bool { return done(c) || missedItsKey(c) })) {
		puts := filter(calls, func(c history.Call) bool { return c.Request.Kind == history.Put })
		if len(puts) == 0 {
			continue
		}
		put := puts[0]
		for _, read := range calls {
			switch {
			case read.Request.Kind != history.Get && !missedItsKey(read) || read.Start <= put.End:
			case read.End < put.Start+put.Request.TTL-expirySlack:
				early++
				if !read.Reply.Found {
					report.fail("a key was gone before its ttl had passed", put, read)
				}
			case read.Start > put.End+put.Request.TTL+expirySlack:
				late++
				if read.Reply.Found {
					report.fail("a key was still there after its ttl had passed", put, read)
				}
			}
		}
	}
	report.Covered = fmt.Sprintf("%d reads before, %d after", early, late)
	return report
}
