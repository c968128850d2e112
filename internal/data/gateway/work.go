package gateway

import (
	"context"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Some of a front end's requests are programs, whose calls are not known until they run. The front end has
// such work admitted where it arrives, carries it out on the node that leads its key, and has it counted there.

var noWorker = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the node is still starting")

// Worker takes the work that another node has sent. It must not block.
type Worker func(op *peerpb.Op, done func(*pb.Result))

// ServeWork sets who takes the work that other nodes send.
func (g *Gateway) ServeWork(worker Worker) { g.worker.Store(&worker) }

// Admit authorizes and admits work as if it were an operation, and then calls carryOut.
func (g *Gateway) Admit(ctx context.Context, client Client, like *peerpb.Op, carryOut func() *pb.Result) *pb.Result {
	r := g.begin(client, like, g.config.Clock.Uptime())
	r.isWork = true
	return r.run(ctx, carryOut)
}

func (g *Gateway) home(tenant string, key []byte) keyspace.Position {
	return keyspace.Position{Address: g.config.Router.Directory().Home(keyspace.Tenant(tenant), key)}
}

// LeaderOf returns the node that leads a key, as far as this one knows, or 0.
func (g *Gateway) LeaderOf(tenant string, key []byte) keyspace.NodeID {
	at := g.home(tenant, key)
	if replica := g.config.Host.Find(at); replica != nil {
		return replica.Route().Leader
	}
	if known := g.config.Router.Directory().Find(at); known != nil {
		return known.Leader
	}
	g.config.Router.Refresh()
	return 0
}

// SendWork sends work to another node, once. It reports false if there is no link to that node.
func (g *Gateway) SendWork(to keyspace.NodeID, op *peerpb.Op, done func(*pb.Result)) bool {
	return g.config.Transport.Alive(to) && g.config.Transport.Forward(to, op, func(result *pb.Result) {
		for _, route := range result.Hint.GetRoutes() {
			g.config.Router.Learn(keyspace.RouteFrom(route))
		}
		done(result)
	})
}

// receiveWork corrects the map of a sender that took this node for the key's leader.
func (g *Gateway) receiveWork(from origin, op *peerpb.Op, done func(*pb.Result)) {
	worker := g.worker.Load()
	if worker == nil {
		done(noWorker)
		return
	}
	if len(op.Key) == 0 || g.LeaderOf(op.Tenant, op.Key) == g.config.Node || !from.hints.Allow() {
		(*worker)(op, done)
		return
	}
	d := &delivery{gateway: g, op: op, at: g.home(op.Tenant, op.Key)}
	d.replica = g.config.Host.Find(d.at)
	hint := d.routeHint()
	(*worker)(op, func(result *pb.Result) { done(withHint(result, hint)) })
}

// CountWork counts a get or a put that work has made, as heat and as usage.
func (g *Gateway) CountWork(op *peerpb.Op, valueBytes int) {
	at := g.home(op.Tenant, op.Key)
	known := g.config.Router.Directory().Find(at)
	if known == nil {
		return
	}
	request := hotspot.Request{Partition: known.ID, Address: at.Address, Kind: op.Kind, Caller: op.Caller, Bytes: len(op.Key) + valueBytes, Count: 1}
	g.observe(g.Now(), request)
	g.config.Meter.Served(keyspace.Tenant(op.Tenant), operation.IsWrite(op), request.Count, request.Bytes)
}
