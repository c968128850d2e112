package partition

import (
	"cmp"

	"golang.org/x/time/rate"
)

// Tuning holds the settings that can change while a host runs. A zero field means
// the default.
type Tuning struct {
	// LogLimitBytes is the most log that a partition keeps for a replica that is away.
	LogLimitBytes int64
	// SplitBytes is the size at which a partition is due to split. Past twice that,
	// its writers slow down.
	SplitBytes int64
	// SnapshotBytesPerSecond bounds all snapshots that the node sends, together.
	SnapshotBytesPerSecond int64
}

// Tune replaces the tuning.
func (h *Host) Tune(t Tuning) {
	t.LogLimitBytes = cmp.Or(t.LogLimitBytes, 64<<20)
	t.SplitBytes = cmp.Or(t.SplitBytes, 256<<20)
	t.SnapshotBytesPerSecond = cmp.Or(t.SnapshotBytesPerSecond, 64<<20)
	h.tuning.Store(&t)
	h.sendRate.SetLimit(rate.Limit(t.SnapshotBytesPerSecond))
}
