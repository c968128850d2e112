package gateway

import (
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// An operation is admitted once, by the node that its client sent it to, and before it can be
// collapsed, answered from a cache or summed there.

var (
	limitedHint = &pb.Hint{Limited: true}
	abandoned   = &pb.Result{Code: pb.Code_CODE_UNKNOWN}
)

// denial returns nil if a token allows an operation.
func denial(grant *auth.Grant, op *pb.Op) *pb.Result {
	write := operation.IsWrite(op)
	if grant.Allows(op.Tenant, write) {
		return nil
	}
	verb := "read"
	if write {
		verb = "write"
	}
	return operation.Refusal(pb.Code_CODE_DENIED, fmt.Sprintf("token %q may not %s tenant %s", grant.Name(), verb, op.Tenant))
}

func (g *Gateway) meterRefusal(tenant string, calls int, refusal *pb.Result) {
	if refusal.Code == pb.Code_CODE_THROTTLED {
		g.config.Meter.Refused(keyspace.Tenant(tenant), calls)
	}
}

// admitPlain waits for a plain call's turn. Unless it is refused, the call must then leave.
func (g *Gateway) admitPlain(ctx context.Context, r admission.Request) (admission.Pass, *pb.Result) {
	if refusal := denial(auth.From(ctx), r.Op); refusal != nil {
		return admission.Pass{}, refusal
	}
	pass, refusal, mustWait := g.admitter.Enter(r)
	if mustWait {
		pass, refusal = g.awaitTurn(ctx, r, pass)
	}
	if refusal != nil {
		if g.meterRefusal(r.Op.Tenant, 1, refusal); !r.Batched {
			g.admitter.Stall(ctx, refusal)
		}
	}
	return pass, refusal
}

// leavePlain ends a plain call that was admitted. A read that its caller gave up on is
// carried out all the same, so its limits are charged for it.
func (g *Gateway) leavePlain(ctx context.Context, r admission.Request, pass admission.Pass, result *pb.Result) {
	if result.Code == pb.Code_CODE_UNREACHABLE && ctx.Err() != nil {
		result = abandoned
	}
	g.meterRefusal(r.Op.Tenant, 1, result)
	g.admitter.Leave(r, pass, result)
}

// awaitTurn waits even for a call that has ended, which the router then drops. Queues are short.
func (g *Gateway) awaitTurn(ctx context.Context, r admission.Request, pass admission.Pass) (admission.Pass, *pb.Result) {
	g.config.Router.SetDeadline(ctx, r.Op)
	decided := make(chan *pb.Result, 1)
	g.admitter.Wait(r, pass, func(final admission.Pass, refusal *pb.Result) {
		pass = final
		decided <- refusal
	})
	refusal := <-decided
	return pass, refusal
}

// streamed is an operation of a client's stream, from its arrival to its result.
type streamed struct {
	session *session
	id      uint64
	op      *pb.Op
	counted metrics.Request
}

func (o streamed) request() admission.Request {
	return admission.Request{Op: o.op, Caller: o.session.origin.caller}
}

func (s *session) admit(from origin, op *pb.Op, id uint64) {
	o, admitter := streamed{s, id, op, metrics.Begin(op.Kind)}, s.gateway.admitter
	if refusal := denial(from.grant, op); refusal != nil {
		o.answer(refusal)
		return
	}
	pass, refusal, mustWait := admitter.Enter(o.request())
	if !mustWait {
		o.decided(from, pass, refusal)
		return
	}
	admitter.Wait(o.request(), pass, func(pass admission.Pass, refusal *pb.Result) {
		from := s.origin
		from.at = s.gateway.config.Clock.Now()
		o.decided(from, pass, refusal)
	})
}

func (o streamed) decided(from origin, pass admission.Pass, refusal *pb.Result) {
	g := o.session.gateway
	if refusal != nil {
		g.meterRefusal(o.op.Tenant, 1+int(o.op.Absorbed), refusal)
		o.answer(refusal)
		return
	}
	g.dispatch(from, o.op, func(result *pb.Result) {
		g.meterRefusal(o.op.Tenant, 1, result)
		if g.admitter.Leave(o.request(), pass, result) {
			result = asLimited(o.op, result)
		}
		o.answer(result)
	})
}

func (o streamed) answer(result *pb.Result) {
	o.session.gateway.requests.End(o.counted, result.Code)
	o.session.answer(o.id, result)
}

// asLimited takes away a client's leave to collapse, cache or sum calls like this one.
func asLimited(op *pb.Op, result *pb.Result) *pb.Result {
	switch hint := result.Hint; {
	case hint != nil:
		return withHint(result, &pb.Hint{Routes: hint.Routes, SpreadPartition: hint.SpreadPartition, Funnel: hint.Funnel, Limited: true})
	case op.Kind == pb.Kind_KIND_ADD:
		return withHint(result, limitedHint)
	}
	return result
}
