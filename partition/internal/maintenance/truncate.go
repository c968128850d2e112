package maintenance

import (
	"math"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
)

// Raft truncates by the number of entries and ignores its followers, so logs are truncated here
// instead, by bytes and by age. Age matters because a log holds the values that were written, even
// after they have been deleted.

// worthTruncatingBytes is the least that is dropped at once from a log within its limit.
const worthTruncatingBytes = 1 << 20

// LogLimits says how much log a replica keeps.
type LogLimits struct {
	// Bytes is the most that is kept for a replica that is away.
	Bytes int64
	// An entry goes after Retention if every replica has it, and after AbsentRetention in any case.
	Retention, AbsentRetention time.Duration
}

// HeldBytes bounds the log that is kept for a follower that is taking a snapshot.
func (l LogLimits) HeldBytes() int64 { return max(4*l.Bytes, 64<<20) }

// Truncator decides how much of one replica's log can go. One goroutine uses it.
type Truncator struct {
	Replica
	Raft *consensus.Group
	// Altered returns the index of the last entry that changed data, and so may hold values.
	Altered func() uint64
	// AppendBlank has an entry without values appended in the background. The last entry of
	// a log is never dropped, so it should be such a one.
	AppendBlank func()

	// short follows LogLimits.Retention, and long follows AbsentRetention.
	short, long ageMark
}

// Point returns the index below which the log should go, or 0. It is never past the applied index,
// whose entry is kept so that the next append can be checked against it.
func (t *Truncator) Point(limits LogLimits) keyspace.Index {
	applied, bytes := t.State().Applied, t.Raft.Log.Bytes()
	t.Raft.Log.Uncache(applied + 1)
	needed := applied
	if held, ok := t.Raft.Followers.HeldIndex(); ok {
		needed = min(needed, max(held, t.Raft.Log.Fitting(limits.HeldBytes())))
	}
	below := min(t.expiredIndex(limits, applied), needed)
	if worth := min(worthTruncatingBytes, limits.Bytes/2); bytes >= worth {
		bySize := t.Raft.Heartbeats.SettledIndex()
		if bytes > limits.Bytes { // whoever is away will need a snapshot
			bySize = max(bySize, t.Raft.Log.Fitting(limits.Bytes/2))
		}
		if bySize = min(bySize, needed); bySize >= t.Raft.Log.Fitting(bytes-worth/2) {
			below = max(below, bySize)
		}
	}
	if first, _ := t.Raft.Log.FirstIndex(); first == 0 || below <= keyspace.Index(first) { // it never fails
		return 0
	}
	return below
}

// expiredIndex returns the index below which the log is too old to keep, or 0.
func (t *Truncator) expiredIndex(limits LogLimits, applied keyspace.Index) keyspace.Index {
	if t.State().ID == keyspace.SystemPartition { // it holds no tenant's values
		return 0
	}
	short := t.short.advance(t.Clock.Uptime(), limits.Retention, applied)
	long := t.long.advance(t.Clock.Uptime(), limits.AbsentRetention, applied)
	if t.needsBlank(applied) {
		t.AppendBlank()
	}
	return max(min(short+1, t.Raft.Heartbeats.SettledIndex()), long+1)
}

// needsBlank reports whether the log ends in an old entry that may hold values.
func (t *Truncator) needsBlank(applied keyspace.Index) bool {
	return t.short.old == applied && t.Altered() == uint64(applied) && t.Group.Leading()
}

// Rest is called after Point has returned 0. It returns for how long that will stay so, unless the
// group or the limits change.
func (t *Truncator) Rest(limits LogLimits) time.Duration {
	if _, held := t.Raft.Followers.HeldIndex(); held || t.needsBlank(t.State().Applied) {
		return 0
	}
	now := t.Clock.Uptime()
	return min(t.short.left(now, limits.Retention), t.long.left(now, limits.AbsentRetention))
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

// left returns how long it is until more of the entries that advance has seen are old.
func (m *ageMark) left(now, age time.Duration) time.Duration {
	if m.old == m.next {
		return math.MaxInt64
	}
	return m.nextAt + age - now
}
