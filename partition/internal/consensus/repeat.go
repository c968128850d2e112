package consensus

import (
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// repeatLife is how long a heartbeat is taken as a mere repeat. It is well below raftTimeout, since
// raft must hear from the leader now and then.
const repeatLife = 10 * time.Second

// Repeat stands for a heartbeat that gave a follower nothing to do. While the follower does not change,
// the same heartbeat from the same node only shows that the leader is still there, and a Repeat notes that
// without going through the group. The zero value takes no heartbeat.
type Repeat struct {
	content heartbeatContent
	until   time.Duration // an uptime
	// The group's counter of changes stood at seenChanges before it took the heartbeat.
	changes     *atomic.Uint64
	seenChanges uint64
	heardAt     *atomic.Int64
}

type heartbeatContent struct{ partition, from, to, term, commit, settled uint64 }

func contentOf(h *peerpb.GroupHeartbeat) heartbeatContent {
	return heartbeatContent{h.Partition, h.FromReplica, h.ToReplica, h.Term, h.Commit, h.Settled}
}

// Takes reports whether it has dealt with a heartbeat that came at an uptime. If not, the heartbeat must
// go to Heartbeats.Receive.
func (r *Repeat) Takes(heartbeat *peerpb.GroupHeartbeat, now time.Duration) bool {
	if now >= r.until || r.content != contentOf(heartbeat) || r.changes.Load() != r.seenChanges {
		return false
	}
	r.heardAt.Store(int64(now))
	return true
}
