package gateway

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// origin says where some operations came from, and when they arrived.
type origin struct {
	// caller names the client. If it is empty, each operation names its own.
	caller string
	// forwarded is set if another node sent them, so that they go no further.
	forwarded bool
	// hints is set if the sender keeps a map, which hints can correct. It limits the routes sent to
	// one that keeps asking the wrong node, perhaps because it cannot reach the right one.
	hints *rate.Limiter
	// at is the cluster's time, and uptime the same moment on the node's own clock.
	at     time.Time
	uptime time.Duration
}

// arriving returns an origin whose operations arrive now.
func (g *Gateway) arriving(from origin) origin {
	from.uptime = g.config.Clock.Uptime()
	from.at = g.config.Clock.At(from.uptime)
	return from
}

var notHere = operation.Refusal(pb.Code_CODE_MISROUTED, "the key's partition has no leader")

// attempt is how this node's own router tries an operation.
func (g *Gateway) attempt(op *peerpb.Op, done func(*pb.Result)) {
	g.dispatch(g.arriving(origin{}), op, done)
}

// dispatch makes one attempt at an operation.
func (g *Gateway) dispatch(from origin, op *peerpb.Op, done func(*pb.Result)) {
	if admission.Overdue(op, from.at) {
		done(admission.Expired)
		return
	}
	if op.Work != nil {
		g.work.receive(from, op, done)
		return
	}
	if operation.Compound.Of(op.Kind) {
		g.coordinate(from, op, done)
		return
	}
	d := &delivery{gateway: g, origin: from, op: op, at: operation.Position(op), done: done}
	if op.Step == nil && op.Salting == nil { // the results of those are for nodes, which may store them
		d.stopwatch.since = from.uptime
	}
	// A forwarded read is not collapsed again, since it usually stands for a whole node's reads already.
	if operation.Collapsible.Of(op.Kind) && !from.forwarded && g.hot.Has(d.at.Address) && !d.isQuickerAlone() && g.hot.Read(d.at.Address, op, d.shared) {
		return
	}
	switch remedies := g.remedies.current.Load(); {
	case !operation.IsWrite(op):
		d.spread = remedies.spreads(d.at) || op.Step != nil && g.hot.Has(d.at.Address)
	case op.Step == nil: // in a funnel, a step could be stuck behind a write that waits for it
		d.funnel = remedies.funnels[d.at.Address]
	}
	d.start(d.spread)
}

// fetch reads a hot key on behalf of all its waiting reads.
func (g *Gateway) fetch(op *peerpb.Op, done func(*pb.Result)) {
	d := &delivery{gateway: g, op: op, at: operation.Position(op), done: done}
	d.start(true)
}

// delivery is one operation on its way through this node.
type delivery struct {
	gateway *Gateway
	origin  origin
	op      *peerpb.Op
	at      keyspace.Position
	done    func(*pb.Result)
	// spread is set for a read of a range whose reads are spread.
	spread bool
	// funnel is set for a write of a key whose writes are funnelled.
	funnel *funnel
	// replica is the local one that holds the position, if any.
	replica   *partition.Replica
	stopwatch stopwatch
}

// isQuickerAlone reports whether a read of a hot key gains nothing from being collapsed. No cache may answer
// it, and the leader's replica serves all waiting reads in one round anyway, which a fetch would often miss.
func (d *delivery) isQuickerAlone() bool {
	if d.op.MaxStaleness == nil || *d.op.MaxStaleness > 0 {
		return false
	}
	replica := d.gateway.config.Host.Find(d.at)
	return replica != nil && replica.Leading()
}

func (d *delivery) start(followerMayRead bool) {
	router := d.gateway.config.Router
	d.replica = d.gateway.config.Host.Find(d.at)
	switch {
	case d.replica != nil && (d.replica.Leading() || followerMayRead && d.replica.TakesReads()):
		if !d.gateway.work.holds.keep(d) {
			d.submit()
		}
	case d.replica == nil && d.spread && !d.origin.forwarded:
		var voter keyspace.NodeID
		if route := router.Directory().Find(d.at); route != nil {
			voter = router.AnyVoter(route)
		}
		d.forward(voter, d.triedVoter)
	case d.funnel != nil && !d.origin.forwarded:
		d.funnel.push(d)
	default:
		d.toLeader()
	}
}

func (d *delivery) submit() {
	d.stopwatch.leg = atReplica
	d.replica.Submit(d.op, d.at, &d.stopwatch.locks, d.executed)
}

// executed takes a local replica's result.
func (d *delivery) executed(result *pb.Result) {
	switch {
	case result.Code == pb.Code_CODE_MISROUTED:
		d.stopwatch.lap(d.gateway.config.Clock.Uptime()) // what that took is no part of the forwarding
		d.replica = d.gateway.config.Host.Find(d.at)
		d.toLeader()
	case result.Code == pb.Code_CODE_BUCKETED || result.Code == pb.Code_CODE_START_OVER:
		d.gateway.config.Router.Learn(d.replica.Route())
		d.finish(result, d.routeHint())
	case operation.Final(result):
		d.count(d.replica.ID(), result)
		d.finish(result, nil)
	case result.Code == pb.Code_CODE_STRIPE_CLOSED && d.op.Kind == pb.Kind_KIND_GET: // it is not part of a read that was counted
		d.gateway.config.Meter.Served(keyspace.Tenant(d.op.Tenant), false, 1, len(d.op.Key))
		d.answer(result)
	default:
		d.answer(result)
	}
}

// shared takes the result of a read that was collapsed, or answered from the cache.
func (d *delivery) shared(result *pb.Result) {
	if result.Code != pb.Code_CODE_OK {
		d.answer(result)
		return
	}
	if route := d.gateway.config.Router.Directory().Find(d.at); route != nil {
		d.count(route.ID, result)
	}
	d.finish(result, d.gateway.hotKeyHint(d.at.Address))
}

func (d *delivery) triedVoter(result *pb.Result) {
	if operation.Final(result) {
		d.relayed(result)
	} else {
		d.toLeader()
	}
}

func (d *delivery) toLeader() {
	if d.origin.forwarded {
		d.finish(notHere, d.routeHint())
		return
	}
	var leader keyspace.NodeID // 0 leaves it to the directory
	if d.replica != nil {
		leader = d.replica.Route().Leader
	}
	d.forward(leader, d.relayed)
}

func (d *delivery) forward(to keyspace.NodeID, done func(*pb.Result)) {
	if d.origin.caller != "" && d.op.Caller == "" { // it came on a stream, so no other goroutine holds it
		d.op.Caller = d.origin.caller
	}
	d.stopwatch.leg, d.stopwatch.to = atPeer, to
	d.gateway.config.Router.Forward(d.op, to, done)
}

// relayed takes another node's result. If that node has a remedy for the key, this one joins it. The
// sender then came here on purpose, and must not be led back to the leader.
func (d *delivery) relayed(result *pb.Result) {
	if result.Code == pb.Code_CODE_MISROUTED {
		d.gateway.config.Router.Refresh()
	}
	onPurpose := d.funnel != nil && !operation.Crowded(d.op)
	if hint := result.Hint; hint.GetSpreadKey() || hint.GetFunnel() {
		onPurpose = d.gateway.remedies.join(reflexKey{d.at.Address, hint.Funnel}) || onPurpose
	}
	if d.origin.hints != nil && (!operation.Final(result) || !onPurpose && d.origin.hints.Allow()) {
		d.finish(result, d.routeHint())
	} else {
		d.answer(result)
	}
}

// routeHint says where the position belongs, as far as this node knows.
func (d *delivery) routeHint() *pb.Hint {
	hint, tenant := &pb.Hint{SpreadPartition: d.spread}, keyspace.Tenant(d.op.Tenant)
	known := d.gateway.config.Router.Directory().Find(d.at)
	if known != nil {
		hint.Routes = append(hint.Routes, route.ForHint(*known, tenant))
	}
	if d.replica == nil {
		return hint
	}
	if own := d.replica.Route(); known == nil || own.ID != known.ID || own.Epoch != known.Epoch || own.Leader != known.Leader || own.Term != known.Term {
		hint.Routes = append(hint.Routes, route.ForHint(own, tenant))
	}
	return hint
}

// remedyHint goes by the remedies that are in force now. The operations that were already waiting when
// a reflex began then carry its hint, which saves their senders a round trip.
func (d *delivery) remedyHint() *pb.Hint {
	switch g := d.gateway; {
	case d.op.Step != nil:
	case operation.Collapsible.Of(d.op.Kind) && g.hot.Has(d.at.Address):
		return g.hotKeyHint(d.at.Address)
	case d.spread:
		return spreadPartitionHint
	case operation.IsWrite(d.op) && g.remedies.current.Load().funnels[d.at.Address] != nil && !operation.Crowded(d.op):
		return funnelHint
	}
	return nil
}

// finish passes a result on. It leaves out a value that the sender has already, and adds a hint if the
// sender can use one. The result may be shared, so any change is made to a copy.
func (d *delivery) finish(result *pb.Result, hint *pb.Hint) {
	if hint == nil {
		hint = d.remedyHint()
	}
	unchanged := d.op.Kind == pb.Kind_KIND_GET && result.Found && result.Version == d.op.KnownVersion
	if hint != funnelHint && d.origin.hints == nil || hint == nil && !unchanged {
		d.answer(result)
		return
	}
	copied := withHint(result, hint)
	if copied.Unchanged = unchanged; unchanged {
		copied.Value = nil
	}
	d.answer(copied)
}

func withHint(result *pb.Result, hint *pb.Hint) *pb.Result {
	return &pb.Result{
		Code: result.Code, Found: result.Found, Value: result.Value, Version: result.Version, ExpireTime: result.ExpireTime, Number: result.Number,
		Unchanged: result.Unchanged, Age: result.Age, Scan: result.Scan, Message: result.Message, Stamp: result.Stamp, Salt: result.Salt,
		RetryAfter: result.RetryAfter, Results: result.Results, Index: result.Index, Repeated: result.Repeated, Timing: result.Timing, Hint: hint,
	}
}
