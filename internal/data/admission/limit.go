package admission

import (
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// defaultBurst is for how long an unused rate is saved up, unless its limit says otherwise.
	defaultBurst = 500 * time.Millisecond
	// A limit counts as being reached for this long after a refusal.
	reachedTime = 10 * time.Second
	// storageRetry is long enough for the Go client not to wait.
	storageRetry = 10 * time.Second
)

// LimitID names a limit.
type LimitID uint64

// limit is an operator's limit as one node applies it.
type limit struct {
	spec          *pb.Limit
	scope         Scope
	tooFast, full refuser
	quotas        *quota.Quotas

	mu sync.Mutex
	// ops and bytes are nil where there is no bound.
	ops, bytes   *allowance
	reachedUntil time.Duration
	traffic      traffic
}

func newLimit(now time.Duration, spec *pb.Limit, quotas *quota.Quotas) *limit {
	l := &limit{spec: spec, scope: ScopeOf(spec), quotas: quotas}
	l.tooFast = newRefuser(l.scope, pb.Throttled_CAUSE_RATE_LIMIT, fmt.Sprintf("limit %d holds %s to %s", spec.Id, l.scope.noun(), DescribeRates(spec)))
	l.full = newRefuser(l.scope, pb.Throttled_CAUSE_STORAGE_LIMIT,
		fmt.Sprintf("limit %d holds this tenant to %s of storage; reads and deletes still work", spec.Id, humanize.IBytes(spec.StorageBytes)))
	burst := defaultBurst
	if spec.Burst != nil {
		burst = spec.Burst.AsDuration()
	}
	if spec.OpsPerS > 0 {
		l.ops = newAllowance(now, newPace(spec.OpsPerS, burst))
	}
	if spec.BytesPerS > 0 {
		l.bytes = newAllowance(now, newPace(float64(spec.BytesPerS), burst))
	}
	return l
}

// DescribeRates says how fast a limit lets its scope go, or nothing if it bounds only storage.
func DescribeRates(spec *pb.Limit) string {
	ops, bytes := humanize.Commaf(spec.GetOpsPerS())+" operations", humanize.IBytes(spec.GetBytesPerS())
	if spec.GetOpsPerS() == 1 {
		ops = "1 operation"
	}
	switch {
	case spec.GetOpsPerS() > 0 && spec.GetBytesPerS() > 0:
		return ops + " and " + bytes + " a second"
	case spec.GetOpsPerS() > 0:
		return ops + " a second"
	case spec.GetBytesPerS() > 0:
		return bytes + " a second"
	}
	return ""
}

// prepaid reports whether an operation is the read of a counter's stripe, for which the read of
// its home has paid. It costs tokens only if there turns out to be no such stripe.
func prepaid(op *pb.Op) bool { return op.Kind == pb.Kind_KIND_GET && keyspace.Lane(op.Lane).IsStripe() }

// tried reports whether a result took a partition's work, and is not just a reason to send again.
func tried(result *pb.Result) bool {
	return operation.Final(result) || operation.Elsewhere(result) || result.Code == pb.Code_CODE_UNKNOWN || result.Code == pb.Code_CODE_BAD_STAMP
}

// price returns the tokens of an operation that moves so many bytes of values.
func (l *limit) price(op *pb.Op, valueBytes int) (ops, bytes float64) {
	ops, each := 1+float64(op.Absorbed), float64(len(op.Key)+valueBytes)
	if l.ops != nil {
		ops = min(ops, max(1, l.ops.rate*longestCharge.Seconds()))
	}
	if l.bytes != nil {
		bytes = min(ops*each, max(each, l.bytes.rate*longestCharge.Seconds()))
	}
	return ops, bytes
}

// storageFull lets a node refuse a full tenant's writes at once, which spares the partitions'
// leaders. It goes by the controller's mark, unless the leaders are known to have room.
func (l *limit) storageFull() bool {
	if !l.spec.StorageFull {
		return false
	}
	account := l.quotas.Of(l.scope.Tenant)
	return account == nil || !account.HasRoom()
}

// charge spends an operation's tokens or refuses it, and says whether to draw soon.
func (l *limit) charge(now time.Duration, op *pb.Op) (refusal *pb.Result, pressing bool) {
	ops, bytes := l.price(op, len(op.Value))
	l.mu.Lock()
	defer l.mu.Unlock()
	if operation.AddsData(op) && l.storageFull() {
		if op.RequestId == "" {
			l.traffic.refused += ops
			return l.full.refuse(storageRetry), false
		}
		// Only its partition knows whether it has been applied already.
		op.UnlessRepeat = l.full.refuse(storageRetry)
	}
	switch {
	case prepaid(op) && !l.ops.overdrawn(now) && !l.bytes.overdrawn(now):
	case l.ops != nil && !l.ops.admits(now):
		refusal = l.tooFast.refuse(l.ops.refuse(now, ops))
	case l.bytes != nil && !l.bytes.admits(now):
		refusal = l.tooFast.refuse(l.bytes.refuse(now, bytes))
	default:
		l.spend(now, ops, bytes)
	}
	if refusal != nil {
		l.traffic.refused, l.reachedUntil = l.traffic.refused+ops, now+reachedTime
	}
	return refusal, l.pressing()
}

// conclude charges for what was read, or gives back the tokens of what was not carried
// out. It says whether the limit is being reached, and whether to draw soon.
func (l *limit) conclude(now time.Duration, op *pb.Op, result *pb.Result) (reached, pressing bool) {
	ops, charged := l.price(op, len(op.Value))
	_, due := l.price(op, len(op.Value)+len(result.Value)+result.Scan.SizeVT())
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case prepaid(op) && tried(result) && result.Code != pb.Code_CODE_OK:
		l.spend(now, ops, charged)
	case prepaid(op):
	case tried(result):
		l.spend(now, 0, due-charged)
	default:
		l.spend(now, -ops, -charged)
	}
	if l.spec.StorageBytes > 0 && result.Hint.GetThrottled().GetCause() == pb.Throttled_CAUSE_STORAGE_LIMIT {
		l.traffic.refused += ops
	}
	return now < l.reachedUntil, l.pressing()
}

func (l *limit) spend(now time.Duration, ops, bytes float64) {
	if l.traffic.admitted += ops; l.ops != nil {
		l.ops.spend(now, ops)
	}
	if l.bytes != nil {
		l.bytes.spend(now, bytes)
	}
}

func (l *limit) pressing() bool {
	return l.ops != nil && l.ops.pressing() || l.bytes != nil && l.bytes.pressing()
}

func (l *limit) allowance(bytes bool) *allowance {
	if bytes {
		return l.bytes
	}
	return l.ops
}
