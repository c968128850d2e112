package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Every operation from a client takes the same steps, whichever front end it came through: it is
// checked, authorized, admitted, dispatched and counted. That happens once, on the node that the
// client sent it to, and before it can be collapsed, answered from a cache or summed there.
//
// The entry points differ only in who retries. For Do and Scan this node numbers the operation and
// retries it. The client of a Stream does that itself, so each of its operations is one attempt.

// abandoned stands for the result of a read whose caller gave up. The read is carried out all the
// same, so its limits are charged for it.
var abandoned = &pb.Result{Code: pb.Code_CODE_UNKNOWN}

// Client is the sender of some operations, as a front end has authenticated it.
type Client struct {
	// Name is what limits and the lists of busy callers know it by.
	Name  string
	Grant *auth.Grant
	// Batched is set for the calls of a batch that has been admitted as a whole.
	Batched bool
}

// request is one client's operation on its way through the pipeline.
type request struct {
	gateway *Gateway
	client  Client
	op      *peerpb.Op
	pass    admission.Pass
	// arrived is an uptime, and queued is how long admission took from then.
	arrived, queued time.Duration
	kind            pb.Kind
	// isWork is set if op only stands for a front end's work, and streamed if its client does the retrying.
	isWork, streamed bool
}

func (g *Gateway) begin(client Client, op *peerpb.Op, arrived time.Duration) request {
	return request{gateway: g, client: client, op: op, kind: op.Kind, arrived: arrived}
}

func (r request) admission() admission.Request {
	return admission.Request{Op: r.op, Caller: r.client.Name, Batched: r.client.Batched}
}

// enter authorizes and admits a request. It returns a refusal, or says that the request must wait
// for its turn. Otherwise the request goes ahead, and must then leave.
func (r *request) enter() (refusal *pb.Result, mustWait bool) {
	if write := operation.IsWrite(r.op); !r.client.Grant.Allows(r.op.Tenant, write) {
		verb := "read"
		if write {
			verb = "write"
		}
		return operation.Refusal(pb.Code_CODE_DENIED, fmt.Sprintf("token %q may not %s tenant %s", r.client.Grant.Name(), verb, r.op.Tenant)), false
	}
	if _, database := keyspace.Tenant(r.op.Tenant).Owner(); database != 0 {
		if refusal := r.gateway.UpgradePending("numbered tenants", version.Redis); refusal != nil {
			return refusal, false
		}
	}
	if operation.KeepsTTL(r.op) {
		if refusal := r.gateway.UpgradePending("puts that keep a key's expiry", version.PutExpiry); refusal != nil {
			return refusal, false
		}
	}
	r.pass, refusal, mustWait = r.gateway.admitter.Enter(r.admission())
	return refusal, mustWait
}

// wait calls decided with a request's final pass, or its refusal, once its turn has come.
func (r request) wait(decided func(request, *pb.Result)) {
	r.gateway.admitter.Wait(r.admission(), r.pass, func(pass admission.Pass, refusal *pb.Result) {
		admitted := r
		admitted.pass, admitted.queued = pass, r.age()
		decided(admitted, refusal)
	})
}

func (r request) age() time.Duration { return r.gateway.config.Clock.Uptime() - r.arrived }

// leave charges a request that went ahead, and reports whether it is under a limit that is being reached.
func (r request) leave(result *pb.Result) (limited bool) {
	r.gateway.meterRefusal(r.op.Tenant, max(1, len(r.op.Calls)), result)
	return r.gateway.admitter.Leave(r.admission(), r.pass, result)
}

// end counts a request, logs it if it was slow, and returns the result for its client.
func (r request) end(result *pb.Result) *pb.Result {
	took := r.age()
	r.gateway.requests.Count(r.kind, result.Code, took)
	if now := r.arrived + took; r.gateway.slow.Wants(now, took) {
		r.logSlow(now, result)
	}
	if result.Timing != nil {
		result = withHint(result, result.Hint) // it may be shared
		result.Timing = nil
	}
	return result
}

func (g *Gateway) meterRefusal(tenant string, calls int, refusal *pb.Result) {
	if refusal.Code == pb.Code_CODE_THROTTLED {
		g.config.Meter.Refused(keyspace.Tenant(tenant), calls)
	}
}

// Invalid counts an operation that cannot be carried out as it stands, and returns its result.
func (g *Gateway) Invalid(kind pb.Kind, why error) *pb.Result {
	g.requests.Count(kind, pb.Code_CODE_INVALID, 0)
	return operation.Invalid(why)
}

// Refused counts a call whose whole batch was refused.
func (g *Gateway) Refused(client Client, kind pb.Kind, tenant string, refusal *pb.Result) {
	if client.Grant.Allows(tenant, false) && operation.CheckTenant(tenant) == nil {
		g.meterRefusal(tenant, 1, refusal)
	}
	g.requests.Count(kind, refusal.Code, 0)
}

// Do carries out an operation on one key or a transaction, which it takes over, and returns its final result.
func (g *Gateway) Do(ctx context.Context, client Client, op *peerpb.Op) *pb.Result {
	if err := operation.CheckOp(op); err != nil {
		return g.Invalid(op.Kind, err)
	}
	op.Caller = client.Name
	return g.begin(client, op, g.config.Clock.Uptime()).run(ctx, func() *pb.Result { return g.config.Router.Do(ctx, op) })
}

// Admit authorizes and admits work as if it were an operation, and then calls carryOut.
func (g *Gateway) Admit(ctx context.Context, client Client, like *peerpb.Op, carryOut func() *pb.Result) *pb.Result {
	r := g.begin(client, like, g.config.Clock.Uptime())
	r.isWork = true
	return r.run(ctx, carryOut)
}

// Scan reads one page, which is admitted as one operation however many partitions it comes from.
// It also returns the scan that goes on after that page, if there is more.
func (g *Gateway) Scan(ctx context.Context, client Client, scan route.Scan) (result *pb.Result, rest *route.Scan) {
	scan.Caller = client.Name
	op := &peerpb.Op{Kind: pb.Kind_KIND_SCAN, Tenant: string(scan.Tenant), Key: scan.Start, Scan: new(pb.ScanOp)}
	result = g.begin(client, op, g.config.Clock.Uptime()).run(ctx, func() *pb.Result {
		page, more, err := g.config.Router.Scan(ctx, scan)
		if refused, ok := errors.AsType[*route.Error](err); ok {
			return refused.Result
		}
		rest = more
		return &pb.Result{Scan: &pb.ScanResult{Entries: page}}
	})
	return result, rest
}

// run takes a request through the pipeline on its caller's goroutine.
func (r request) run(ctx context.Context, dispatch func() *pb.Result) *pb.Result {
	refusal, mustWait := r.enter()
	if mustWait {
		r, refusal = r.awaitTurn(ctx)
	}
	if refusal != nil {
		if r.gateway.meterRefusal(r.op.Tenant, max(1, len(r.op.Calls)), refusal); !r.client.Batched && refusal.Code != pb.Code_CODE_DENIED {
			r.gateway.admitter.Stall(ctx, refusal)
		}
		r.queued = r.age()
		return r.end(refusal)
	}
	result := dispatch()
	if result.Code == pb.Code_CODE_UNREACHABLE && ctx.Err() != nil {
		r.leave(abandoned)
	} else {
		r.leave(result)
	}
	return r.end(result)
}

// awaitTurn waits until the request is admitted or refused. It goes on waiting if the call ends, since
// queues are short and the router then drops the operation.
func (r request) awaitTurn(ctx context.Context) (admitted request, refusal *pb.Result) {
	r.gateway.config.Router.SetDeadline(ctx, r.op)
	decided := make(chan *pb.Result, 1)
	r.wait(func(final request, refusal *pb.Result) {
		admitted = final
		decided <- refusal
	})
	refusal = <-decided
	return admitted, refusal
}
