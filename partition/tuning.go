package partition

import (
	"cmp"
	"time"

	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
)

// Tuning holds the settings that can change while a host runs. A zero field means
// the default.
type Tuning struct {
	// LogLimitBytes is the most log that a partition keeps for a replica that is away.
	LogLimitBytes int64
	// LogRetention is how long an entry that every replica has may stay in the log, and
	// AbsentLogRetention how long one is kept for a replica that is away. Either may take twice as long.
	LogRetention, AbsentLogRetention time.Duration
	// SplitBytes is the size at which a partition is due to split. Past twice that,
	// its writers slow down.
	SplitBytes int64
	// SnapshotBytesPerSecond bounds all snapshots that the node sends, together.
	SnapshotBytesPerSecond int64
	// CopyGrace is how long a follower may take to send a snapshot for its leader, however small.
	CopyGrace time.Duration
}

func (t *Tuning) logLimits() maintenance.LogLimits {
	return maintenance.LogLimits{Bytes: t.LogLimitBytes, Retention: t.LogRetention, AbsentRetention: t.AbsentLogRetention}
}

// Tune replaces the tuning.
func (h *Host) Tune(t Tuning) {
	t.LogLimitBytes = cmp.Or(t.LogLimitBytes, 64<<20)
	t.LogRetention = cmp.Or(t.LogRetention, 10*time.Second)
	t.AbsentLogRetention = cmp.Or(t.AbsentLogRetention, 5*time.Minute)
	t.SplitBytes = cmp.Or(t.SplitBytes, 256<<20)
	t.SnapshotBytesPerSecond = cmp.Or(t.SnapshotBytesPerSecond, 64<<20)
	t.CopyGrace = cmp.Or(t.CopyGrace, 10*time.Second)
	h.tuning.Store(&t)
	h.streams.SetRate(t.SnapshotBytesPerSecond)
}
