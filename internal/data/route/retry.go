package route

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A call without a deadline is retried for this long.
	defaultTimeout = 30 * time.Second
	// longestDoubt is how long a write that may have been applied is retried, whatever its deadline.
	// Deduplication tables forget it after that, and its stamp would not protect it across a reset of the clock.
	longestDoubt = 10 * time.Minute
	maxBackoff   = 100 * time.Millisecond
	// A node goes on retrying at most so many of its callers' calls. Each holds a handler, and
	// without a bound those for one lost partition would use up its memory and CPU.
	maxLingering = 2048
	// A node that finds no leader asks for the maps itself, and its next hint has what it learnt. So a client
	// asks only after hintTimeout. Otherwise every client would ask every node whenever a partition moves.
	hintTimeout = time.Second
)

// A deadline further off than this is not worth sending.
const longestDeadline = time.Minute

const noAnswer = "no answer in time"

var tooLate = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the call ended before it was sent")

// forgotten is the result of a write that no attempt applied, and whose number its partition no longer
// accepts. That happens when the router has sent so many later writes that the deduplication table
// evicted rows. The write is then sent as a new one, at most maxRenumberings times.
var forgotten = operation.Refusal(pb.Code_CODE_BUSY, "the write waited while too many later ones went ahead")

const maxRenumberings = 3

// retrier repeats the attempts at one address until an operation is settled.
type retrier struct {
	life    *lifetime
	network network
	locator *Locator
	// attempt makes one attempt, given the number of those before it.
	attempt func(op *peerpb.Op, tries int, done func(*pb.Result))
	// inClient is false in a node. A client waits when it is throttled, where a node passes the refusal on and
	// leaves the choice to its caller. A client also follows the nodes' hints for a while before it asks for maps.
	inClient bool

	writer writer
	budget budget
	gates  gates
	// idle holds *attempts for reuse.
	idle sync.Pool
	// lingering counts the callers' calls that have failed twice and are still being retried.
	lingering atomic.Int32
}

// settle carries out an operation at the address that it names. It numbers a write first.
func (r *retrier) settle(ctx context.Context, op *peerpb.Op) *pb.Result {
	if ctx.Err() != nil {
		return tooLate
	}
	if refusal := r.gates.await(ctx, op); refusal != nil {
		return refusal
	}
	if op.Deadline == 0 {
		r.SetDeadline(ctx, op)
	}
	if op.Kind == pb.Kind_KIND_READ_TXN { // it may come to take intents, and then keeps this age through all retries
		op.Stamp = r.network.now().UnixNano()
	}
	if !operation.IsWrite(op) {
		return r.retry(ctx, op)
	}
	result := r.writeOnce(ctx, op)
	for tries := 0; result == forgotten && tries < maxRenumberings; tries++ {
		result = r.writeOnce(ctx, op.CloneVT())
	}
	return result
}

// writeOnce numbers a write, and retries it under that number.
func (r *retrier) writeOnce(ctx context.Context, op *peerpb.Op) *pb.Result {
	r.writer.begin(op)
	defer r.writer.finish(op.Sequence)
	op.Stamp = r.network.now().UnixNano()
	return r.retry(ctx, op)
}

// Number gives a write its number, for a caller that sends it by itself. The caller calls finish once it
// will not send it again.
func (r *retrier) Number(op *peerpb.Op) (finish func()) {
	r.writer.begin(op)
	return func() { r.writer.finish(op.Sequence) }
}

type lastRetryKey struct{}

// WithLastRetry returns a context under which an operation is not sent again after some moment, unless it is
// a write whose reply was lost or whose stamp was wrong. Unlike at a deadline, the attempts that are under
// way are waited for, so none can apply after the call has returned its refusal.
func WithLastRetry(ctx context.Context, at time.Time) context.Context {
	return context.WithValue(ctx, lastRetryKey{}, at)
}

func pastLastRetry(ctx context.Context) bool {
	at, limited := ctx.Value(lastRetryKey{}).(time.Time)
	return limited && time.Now().After(at)
}

// SetDeadline tells the nodes when the caller will stop waiting.
func (r *retrier) SetDeadline(ctx context.Context, op *peerpb.Op) {
	if deadline, bounded := ctx.Deadline(); bounded && time.Until(deadline) < longestDeadline {
		op.Deadline = r.network.now().Add(time.Until(deadline)).UnixNano()
	}
}

// retry makes attempts until one settles the operation or sends it elsewhere, or it gives up.
func (r *retrier) retry(ctx context.Context, op *peerpb.Op) *pb.Result {
	sent, _ := r.idle.Get().(*attempts)
	if sent == nil {
		sent = newAttempts()
	}
	// lost is set once a write's attempt has ended with an unknown outcome. From then on, only the
	// deduplication table's answer settles the write.
	var lost, last *pb.Result
	// cause is the latest result that says more than that time has run out.
	var cause *pb.Result
	var began time.Duration
	lingering, restamped, lastSent := false, false, false
	defer func() {
		if lingering {
			r.lingering.Add(-1)
		}
		if sent.open == 0 {
			r.idle.Put(sent)
		}
	}()
	for tries, first := 0, true; ; first = false {
		// A late result is looked at before anything more is sent. The budget keeps a cluster that is
		// merely slow from being sent everything twice.
		if (!lastSent || sent.open == 0) && len(sent.results) == 0 && (last != overdue || sent.open < maxOpenAttempts && r.budget.spend(r.life.uptime())) {
			if sent.open++; !first {
				countRetry(ctx)
			}
			r.attempt(op, tries, sent.done)
		}
		result := sent.await(ctx)
		if result != nil && (operation.Final(result) || operation.Elsewhere(result)) {
			r.budget.earn()
			return result
		}
		switch {
		case result == nil && cause == nil:
			result = operation.Refusal(pb.Code_CODE_UNKNOWN, noAnswer+because(last))
		case result == nil:
			result = operation.Refusal(pb.Code_CODE_UNKNOWN, noAnswer)
		case result != overdue && result.Code != pb.Code_CODE_EXPIRED:
			cause = result
		}
		if result.Code == pb.Code_CODE_UNKNOWN && result != overdue && operation.IsWrite(op) {
			lost = result
		}
		doubt := lost
		if doubt == nil && sent.open > 0 && operation.IsWrite(op) {
			doubt = overdue
		}
		if first {
			began = r.life.uptime()
		}
		switch last = result; {
		case op.Combined && doubt == nil: // its calls go on by themselves, each within its own deadline
			return giveUp(doubt, last, cause)
		case result.Code == pb.Code_CODE_DENIED, result.Code == pb.Code_CODE_UPGRADE_PENDING && doubt == nil, doubt != nil && r.life.uptime()-began > longestDoubt:
			return giveUp(doubt, last, cause)
		case result.Code == pb.Code_CODE_THROTTLED || result.Code == pb.Code_CODE_DISK_FULL:
			if !r.sitOut(ctx, op, result, doubt != nil, timeLeft(ctx, r.life.uptime()-began)) {
				return giveUp(doubt, last, cause)
			}
			continue // the route was right, so this does not count as a try
		case result.Code == pb.Code_CODE_EXPIRED: // the cluster's time may have been misjudged
			op = op.CloneVT()
			r.SetDeadline(ctx, op)
		case result == overdue:
			r.locator.Refresh()
			op, tries = op.CloneVT(), tries|1 // makes the next try an even one, for which a client passes the leader over
		case op.Combined && result.Code == pb.Code_CODE_BUSY:
			// A sum in doubt cannot be taken apart, and a limit may never again have room for all its
			// calls at once. So it is repeated as one call.
			op = op.CloneVT()
			op.Combined, op.Absorbed = false, 0
		case result == lost: // it is retried as it is
		case result.Code == pb.Code_CODE_BAD_STAMP && doubt == nil && restamped:
			return forgotten
		case result.Code == pb.Code_CODE_BAD_STAMP && doubt == nil:
			restamped = true
			op = op.CloneVT()
			op.Stamp = result.Stamp
		case result.Code == pb.Code_CODE_BAD_STAMP:
			return doubt // the table has forgotten, or may have since the clock was set back
		case result.Code == pb.Code_CODE_MISROUTED && r.inClient && r.life.uptime()-began < hintTimeout:
		case result.Code != pb.Code_CODE_BUSY && tries > 0:
			r.locator.Refresh()
		}
		if lastSent = lost == nil && result.Code != pb.Code_CODE_BAD_STAMP && pastLastRetry(ctx); lastSent && sent.open == 0 {
			return giveUp(doubt, last, cause)
		}
		if tries > 0 && result != overdue && !lingering && op.Caller != "" {
			if lingering = true; r.lingering.Add(1) > maxLingering {
				return giveUp(doubt, last, cause)
			}
		}
		_, bounded := ctx.Deadline()
		if r.life.ctx.Err() != nil || !bounded && r.life.uptime()-began > defaultTimeout || !backOff(ctx, tries) {
			return giveUp(doubt, last, cause)
		}
		tries++
	}
}

// timeLeft returns how much longer a call may be retried, given how long it has been.
func timeLeft(ctx context.Context, retried time.Duration) time.Duration {
	if deadline, bounded := ctx.Deadline(); bounded {
		return time.Until(deadline)
	}
	return defaultTimeout - retried
}

func because(last *pb.Result) string {
	if last == nil || last.Message == "" {
		return ""
	}
	return " (" + last.Message + ")"
}

// giveUp returns the result of a call that is retried no more. Its message names the cause, if the
// result that decides its code is another.
func giveUp(doubt, last, cause *pb.Result) *pb.Result {
	switch {
	case doubt != nil && (cause == nil || cause == doubt):
		return doubt
	case doubt != nil:
		return operation.Refusal(pb.Code_CODE_UNKNOWN, doubt.Message+because(cause))
	case last.Code == pb.Code_CODE_BUSY, last.Code == pb.Code_CODE_THROTTLED, last.Code == pb.Code_CODE_DISK_FULL, last.Code == pb.Code_CODE_DENIED,
		last.Code == pb.Code_CODE_UPGRADE_PENDING:
		return last
	case last != cause && cause != nil:
		return operation.Refusal(pb.Code_CODE_UNREACHABLE, last.Message+because(cause))
	case last.Message == "":
		return operation.Refusal(pb.Code_CODE_UNREACHABLE, "the key's partition could not be reached")
	case last.Code == pb.Code_CODE_MISROUTED:
		return operation.Refusal(pb.Code_CODE_UNREACHABLE, last.Message+"; if most of its nodes are gone for good, see `kvctl recover --help`")
	}
	return operation.Refusal(pb.Code_CODE_UNREACHABLE, last.Message)
}

// backOff waits before a retry. The first retry goes at once, since its refusal has just given a better route.
func backOff(ctx context.Context, tries int) bool {
	if tries == 0 {
		return ctx.Err() == nil
	}
	pause := min(2*time.Millisecond<<min(tries, 10), maxBackoff)
	return syncx.Sleep(ctx, pause/2+rand.N(pause/2))
}
