package admission

import (
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// defaultBurst is for how long an unused rate is saved up, unless its limit says otherwise.
	defaultBurst = 500 * time.Millisecond
	// A limit counts as being reached for this long after a refusal.
	reachedTime = 10 * time.Second
	// storageRetry is so long that the Go client returns the refusal instead of waiting to retry.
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
	drawDue       chan struct{}

	mu sync.Mutex
	// ops and bytes are nil where there is no bound.
	ops, bytes   *allowance
	reachedUntil time.Duration
	traffic      traffic
}

func newLimit(now time.Duration, spec *pb.Limit, quotas *quota.Quotas, drawDue chan struct{}) *limit {
	l := &limit{spec: spec, scope: ScopeOf(spec), quotas: quotas, drawDue: drawDue}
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

// prepaid reports whether an operation reads a stripe of a salted counter. The read of the counter's
// home has already paid for that, so it costs tokens only if the stripe turns out not to exist.
func prepaid(op *peerpb.Op) bool {
	return op.Kind == pb.Kind_KIND_GET && keyspace.Lane(op.Lane).IsStripe()
}

// tried reports whether a partition did work for a result, as opposed to a result that only tells the
// sender to retry.
func tried(result *pb.Result) bool {
	return operation.Final(result) || operation.Elsewhere(result) || result.Code == pb.Code_CODE_UNKNOWN || result.Code == pb.Code_CODE_BAD_STAMP
}

// price returns the tokens of an operation that moves so many bytes of values.
func (l *limit) price(op *peerpb.Op, valueBytes int) (ops, bytes float64) {
	if len(op.Calls) > 0 {
		return float64(len(op.Calls)), float64(valueBytes + slicex.Sum(op.Calls, func(call *peerpb.Op) int { return len(call.Key) + len(call.Value) }))
	}
	ops, each := 1+float64(op.Absorbed), float64(len(op.Key)+valueBytes)
	if op.Combined { // it goes ahead only if there are tokens for all its calls
		return ops, ops * each
	}
	if l.ops != nil {
		ops = min(ops, max(1, l.ops.rate*longestCharge.Seconds()))
	}
	if l.bytes != nil {
		bytes = min(ops*each, max(each, l.bytes.rate*longestCharge.Seconds()))
	}
	return ops, bytes
}

// storageFull reports whether the node can refuse the tenant's writes at once, without troubling the
// partitions' leaders. It trusts the controller's mark that the tenant is full, unless it knows that
// the leaders have room.
func (l *limit) storageFull() bool {
	if !l.spec.StorageFull {
		return false
	}
	account := l.quotas.Of(l.scope.Tenant)
	return account == nil || !account.HasRoom()
}

// charge spends an operation's tokens, or returns its refusal.
func (l *limit) charge(now time.Duration, op *peerpb.Op) (refusal *pb.Result) {
	ops, bytes := l.price(op, len(op.Value))
	l.mu.Lock()
	defer l.mu.Unlock()
	if operation.AddsData(op) && op.Tenant == l.spec.Tenant && l.storageFull() { // a numbered tenant has its own room
		if op.RequestId == "" {
			l.traffic.refused += ops
			return l.full.refuse(storageRetry)
		}
		// This may be a retry of a write that was applied, and only its partition can tell.
		op.UnlessRepeat = l.full.refuse(storageRetry)
	}
	switch {
	case prepaid(op) && !l.ops.overdrawn(now) && !l.bytes.overdrawn(now):
	case op.Combined && (l.ops.lacks(now, ops) || l.bytes.lacks(now, bytes)):
		return operation.Separate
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
	l.drawIfUrgent()
	return refusal
}

// conclude corrects the charge once the result is known. It charges for the bytes that were read, or
// refunds an operation that was not carried out. It reports whether the limit is being reached.
func (l *limit) conclude(now time.Duration, op *peerpb.Op, result *pb.Result) (reached bool) {
	ops, charged := l.price(op, len(op.Value))
	_, due := l.price(op, len(op.Value)+operation.ValueBytes(result)+result.Scan.SizeVT())
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case prepaid(op) && tried(result) && result.Code != pb.Code_CODE_OK:
		l.spend(now, ops, charged)
	case prepaid(op):
	case operation.MayFitApart(op, result):
		l.spend(now, 1-ops, due/ops-charged)
	case tried(result):
		l.spend(now, 0, due-charged)
	default:
		l.spend(now, -ops, -charged)
	}
	if l.spec.StorageBytes > 0 && result.Hint.GetThrottled().GetCause() == pb.Throttled_CAUSE_STORAGE_LIMIT {
		l.traffic.refused += ops
	}
	l.drawIfUrgent()
	return now < l.reachedUntil
}

func (l *limit) spend(now time.Duration, ops, bytes float64) {
	if l.traffic.admitted += ops; l.ops != nil {
		l.ops.spend(now, ops)
	}
	if l.bytes != nil {
		l.bytes.spend(now, bytes)
	}
}

// drawIfUrgent wakes the draws if they should not wait for the next tick.
func (l *limit) drawIfUrgent() {
	if l.ops.urgent() || l.bytes.urgent() {
		signal(l.drawDue)
	}
}

func (l *limit) allowance(bytes bool) *allowance {
	if bytes {
		return l.bytes
	}
	return l.ops
}
