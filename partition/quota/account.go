package quota

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// The nodes' allowances add up to one part in this many of the limit, but none is below minAllowanceBytes.
	allowanceShare    = 100
	minAllowanceBytes = 256 << 10
	// graceBytes is what a node stores for the request ids of a full tenant's calls that add no data.
	graceBytes = 64 << 10
	// For this long after a round has found a tenant full, writes are refused without another.
	fullTime = 100 * time.Millisecond
	// countTimeout is how long writes wait for an exact size, before an estimate has to do.
	countTimeout = 2 * time.Second
	// maxWaiting bounds the writes of one tenant that wait for a round.
	maxWaiting = 1 << 14
	// One tenant's waiting writes may take one part in this many of Config.WaitingBytes.
	waitingShare = 2
)

var (
	tooManyWaiting = operation.Refusal(pb.Code_CODE_BUSY, "too many writes are waiting for the tenant's size to be counted")
	stillCounting  = operation.Refusal(pb.Code_CODE_BUSY, "the tenant's size is still being counted")
	limitGone      = operation.Refusal(pb.Code_CODE_BUSY, "the tenant's storage limit has just ended")
)

// Account is one node's side of a tenant's storage limit. It is safe for concurrent use.
type Account struct {
	tenant keyspace.Tenant
	quotas *Quotas

	mu    sync.Mutex
	limit Limit
	// grown is the net number of bytes that the writes led by this node have added. reserved is the
	// most that the writes under way may add. Writes go ahead while the sum of the two is below
	// ceiling, which the last round set to grownAtRound plus allowance.
	grown, reserved, ceiling int64
	grownAtRound, allowance  int64
	// graceSpent is how much of graceBytes is in use.
	graceSpent int64

	size    estimate
	roundAt time.Time
	// trusted is set once the size has been exact, or countTimeout has passed. doubtedAt is when
	// it stopped being exact.
	trusted   bool
	doubtedAt time.Time
	// full is set if the last round found no room, and stalled if there is none until a count ends.
	full, stalled bool
	// grownAtCount is grownAtRound as of the last round in which no leader was counting.
	// sizeKnown says that the size was exact just before the counting began.
	grownAtCount int64
	sizeKnown    bool

	// asking is set from when a round is wanted until it has ended.
	asking  bool
	waiting []func()
	// waitingBytes is the weight of the writes that wait.
	waitingBytes int64

	// closed is set under mu.
	closed atomic.Bool
}

// Write is a write that makes its tenant larger.
type Write struct {
	// MaxBytes is the most that it can add.
	MaxBytes int64
	// WeightBytes is the memory that it takes while it waits.
	WeightBytes int64
	// OnlyRequestID says that it adds no data, and only its request id has to be stored.
	OnlyRequestID bool
	// Retry is called if it has had to wait. It must not block.
	Retry func()
}

// Tenant returns the tenant that the account is for.
func (a *Account) Tenant() keyspace.Tenant { return a.tenant }

// Closed reports whether the limit has ended.
func (a *Account) Closed() bool { return a.closed.Load() }

// Reserve refuses a write, has it wait, or else sets its bytes aside until Settle.
func (a *Account) Reserve(w Write) (refusal *pb.Result, waits bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	current := a.grown >= a.grownAtRound && time.Since(a.roundAt) < fullTime
	full := a.full && current
	switch {
	case a.Closed():
		return limitGone, false
	case a.grown+a.reserved < a.ceiling:
		if a.reserved += w.MaxBytes; a.ceiling-a.grown-a.reserved < a.allowance/2 {
			a.wantRound()
		}
	case full && w.OnlyRequestID && a.graceSpent < graceBytes:
		a.reserved, a.graceSpent = a.reserved+w.MaxBytes, a.graceSpent+w.MaxBytes
	case full:
		return a.limit.Refusal, false
	case a.stalled && current:
		return stillCounting, false
	case !a.canWait():
		return tooManyWaiting, false
	default:
		a.waiting, a.waitingBytes = append(a.waiting, w.Retry), a.waitingBytes+w.WeightBytes
		a.quotas.waitingBytes.Add(w.WeightBytes)
		a.wantRound()
		return nil, true
	}
	return nil, false
}

// canWait reports whether there is space for one more waiting write. It is called with mu held.
func (a *Account) canWait() bool {
	maxBytes := a.quotas.config.WaitingBytes
	return len(a.waiting) < maxWaiting && a.waitingBytes < maxBytes/waitingShare && a.quotas.waitingBytes.Load() < maxBytes
}

// Settle gives back what was reserved for some changes, and counts what they did add or free.
func (a *Account) Settle(reservedBytes, grownBytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reserved, a.grown = a.reserved-reservedBytes, a.grown+grownBytes
	if grownBytes < 0 {
		a.graceSpent = max(0, a.graceSpent+grownBytes)
	}
}

// HasRoom reports whether the tenant has just been found to be below its limit.
func (a *Account) HasRoom() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.size.accuracy == exact && a.size.bytes < a.limit.Bytes && time.Since(a.roundAt) < 2*recheckInterval
}

func (a *Account) growth() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.grown
}

func (a *Account) setLimit(limit Limit) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if limit.Bytes != a.limit.Bytes {
		a.ceiling, a.full, a.stalled = a.grown, false, false
	}
	if limit.MarkedFull && !a.limit.MarkedFull { // the controller's news is newer than the last round
		a.roundAt = time.Time{}
	}
	a.limit = limit
}

// recheck lets a tenant that has made room write again, even if the controller does not notice.
func (a *Account) recheck() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.limit.MarkedFull {
		a.wantRound()
	}
}

// wantRound is called with mu held.
func (a *Account) wantRound() {
	if !a.asking {
		a.asking = true
		a.quotas.enqueue(a)
	}
}

// endRound gives the node a new allowance. The allowance counts from before the round, since the
// reports may lack what was written during it.
func (a *Account) endRound(grownBefore int64, s roundResult) {
	a.mu.Lock()
	now := time.Now()
	wasExact, afterPause := a.size.accuracy == exact, now.Sub(a.roundAt) > countTimeout
	if wasExact || afterPause {
		a.doubtedAt = now
	}
	if a.size.accuracy != counting {
		a.grownAtCount = a.grownAtRound
	}
	a.sizeKnown = (wasExact || a.sizeKnown && a.size.accuracy != unmeasured) && !afterPause
	a.size = a.size.next(a.tenant, s)

	sure := a.size.accuracy == exact || now.Sub(a.doubtedAt) >= countTimeout
	room := a.limit.Bytes - a.size.bytes
	share := max(a.limit.Bytes/allowanceShare/int64(s.asked), minAllowanceBytes)
	undecided := a.size.accuracy == counting && a.size.countedBytes < a.limit.Bytes
	if undecided {
		room = min(room, max(share, a.countingBudget(s))-(grownBefore-a.grownAtCount))
	}
	if a.trusted = a.trusted || sure; a.trusted {
		a.allowance = min(room, share)
	}
	if room > 0 && sure {
		a.graceSpent = 0
	}
	a.grownAtRound, a.ceiling = grownBefore, grownBefore+a.allowance
	a.full, a.stalled = room <= 0 && sure && !undecided, room <= 0 && sure && undecided
	a.roundAt, a.asking = now, false
	a.unlockAndRetry()
}

// countingBudget returns how much this node may add in all while partitions are being counted.
// The nodes share half of the room that is known of, because that knowledge may be out of date.
func (a *Account) countingBudget(s roundResult) int64 {
	sizeBytes := a.size.bytes
	if count := s.controllerCount(); count != nil {
		sizeBytes = max(sizeBytes, *count)
	} else if !a.sizeKnown {
		return 0
	}
	return (a.limit.Bytes - sizeBytes) / 2 / int64(s.asked)
}

func (a *Account) close() {
	a.mu.Lock()
	a.closed.Store(true)
	a.unlockAndRetry()
}

func (a *Account) unlockAndRetry() {
	waiting := a.waiting
	a.quotas.waitingBytes.Add(-a.waitingBytes)
	a.waiting, a.waitingBytes = nil, 0
	a.mu.Unlock()
	for _, retry := range waiting {
		retry()
	}
}
