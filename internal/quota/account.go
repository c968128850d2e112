package quota

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/wire"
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
)

var (
	tooManyWaiting = wire.Refusal(pb.Code_CODE_BUSY, "too many writes are waiting for the tenant's size to be counted")
	limitGone      = wire.Refusal(pb.Code_CODE_BUSY, "the tenant's storage limit has just ended")
)

// accountID tells apart the accounts that one node has had for a tenant.
type accountID uint64

// Account is one node's side of a tenant's storage limit. It is safe for concurrent use.
type Account struct {
	tenant keyspace.Tenant
	id     accountID
	quotas *Quotas

	mu    sync.Mutex
	limit Limit
	// grown is what the writes that this node led have added in all, less what they freed.
	// reserved is the most that those under way may add. Writes go ahead while the two
	// together are below ceiling, which the last round put allowance above grownAtRound.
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
	// full is set if the last round found no room.
	full bool

	// asking is set from when a round is wanted until it has ended.
	asking  bool
	waiting []func()

	// closed is set under mu.
	closed atomic.Bool
}

// Write is one that makes its tenant larger.
type Write struct {
	// MaxBytes is the most that it can add.
	MaxBytes int64
	// OnlyRequestID says that it adds no data, and only its request id has to be stored.
	OnlyRequestID bool
	// Retry is called if it has had to wait. It must not block.
	Retry func()
}

// Tenant returns whose account it is.
func (a *Account) Tenant() keyspace.Tenant { return a.tenant }

// Closed reports whether the limit has ended.
func (a *Account) Closed() bool { return a.closed.Load() }

// Reserve refuses a write, has it wait, or else sets its bytes aside until Settle.
func (a *Account) Reserve(w Write) (refusal *pb.Result, waits bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	full := a.full && a.grown >= a.grownAtRound && time.Since(a.roundAt) < fullTime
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
	case len(a.waiting) >= maxWaiting:
		return tooManyWaiting, false
	default:
		a.waiting = append(a.waiting, w.Retry)
		a.wantRound()
		return nil, true
	}
	return nil, false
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
	return a.size.exact && a.size.bytes < a.limit.Bytes && time.Since(a.roundAt) < 2*recheckInterval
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
		a.ceiling, a.full = a.grown, false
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

// endRound gives the node a new allowance. That counts from before the round, since the
// reports may lack what has been written during it.
func (a *Account) endRound(grownBefore int64, reports map[keyspace.NodeID]*peerpb.StorageReport, nodes int) {
	a.mu.Lock()
	now := time.Now()
	if a.size.exact || now.Sub(a.roundAt) > countTimeout {
		a.doubtedAt = now
	}
	a.size.take(a.tenant, reports)
	sure := a.size.exact || now.Sub(a.doubtedAt) >= countTimeout
	room := a.limit.Bytes - a.size.bytes
	if a.trusted = a.trusted || sure; a.trusted {
		a.allowance = min(room, max(a.limit.Bytes/allowanceShare/int64(nodes), minAllowanceBytes))
	}
	if room > 0 && sure {
		a.graceSpent = 0
	}
	a.grownAtRound, a.ceiling = grownBefore, grownBefore+a.allowance
	a.full, a.roundAt, a.asking = room <= 0 && sure, now, false
	a.unlockAndRetry()
}

func (a *Account) close() {
	a.mu.Lock()
	a.closed.Store(true)
	a.unlockAndRetry()
}

func (a *Account) unlockAndRetry() {
	waiting := a.waiting
	a.waiting = nil
	a.mu.Unlock()
	for _, retry := range waiting {
		retry()
	}
}
