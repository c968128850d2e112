package partition

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// A log holds the values that were written, also after they have been deleted. So entries
// are dropped by their age too, however small the log is.

// retention tells which of a replica's entries are old. It belongs to truncateLogs.
type retention struct {
	// Entries go after the short time if every replica has them, and after the long one in any case.
	short, long ageMark
}

// ageMark finds old entries without a time for each. An entry is counted as old between
// one and two times the given age after it was applied.
type ageMark struct {
	old, next keyspace.Index
	nextAt    time.Duration
}

// advance returns the last index that is old.
func (m *ageMark) advance(now, age time.Duration, applied keyspace.Index) keyspace.Index {
	if now-m.nextAt >= age {
		m.old = m.next
	}
	if m.old == m.next {
		m.next, m.nextAt = applied, now
	}
	return m.old
}

// expiredIndex returns the index below which the log is too old to keep, or 0.
func (r *Replica) expiredIndex(tuning *Tuning, applied keyspace.Index) keyspace.Index {
	if r.id == keyspace.SystemPartition { // it holds no tenant's values
		return 0
	}
	short := r.retention.short.advance(r.uptime(), tuning.LogRetention, applied)
	long := r.retention.long.advance(r.uptime(), tuning.AbsentLogRetention, applied)
	if short == applied && r.altered.Load() == uint64(applied) && r.Leading() {
		r.host.spawn(r.proposeBlank)
	}
	return max(min(short+1, r.group.Heartbeats.SettledIndex()), long+1)
}

// proposeBlank puts an entry without values at the end of the log, since the last one is never dropped.
func (r *Replica) proposeBlank() {
	if !r.proposing.TryAcquire() {
		return
	}
	defer r.proposing.Release()
	ctx, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	_, _ = r.propose(ctx, new(peerpb.Command)) // the next truncation tries again
}
