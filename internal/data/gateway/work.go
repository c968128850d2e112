package gateway

import (
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var noWorker = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the node is still starting")

// Worker takes the work that another node has sent. It must not block.
type Worker func(op *peerpb.Op, done func(*pb.Result))

// WorkRouter gets work to the node that leads its key. Work is a request that is a program, so its calls
// are not known until it runs. A front end has it admitted where it arrives (see Gateway.Admit), carries it
// out on the key's leader, and has its calls counted there. A WorkRouter is safe for concurrent use.
type WorkRouter struct {
	gateway *Gateway
	worker  atomic.Pointer[Worker]
	holds   holds
}

// Serve sets who takes the work that other nodes send.
func (w *WorkRouter) Serve(worker Worker) { w.worker.Store(&worker) }

// Now returns the cluster's time.
func (w *WorkRouter) Now() time.Time { return w.gateway.Now() }

func (w *WorkRouter) home(tenant string, key []byte) keyspace.Position {
	return keyspace.Position{Address: w.gateway.config.Router.Directory().Home(keyspace.Tenant(tenant), key)}
}

// LeaderOf returns the node that leads a key, as far as this one knows, or 0.
func (w *WorkRouter) LeaderOf(tenant string, key []byte) keyspace.NodeID {
	node, at := &w.gateway.config, w.home(tenant, key)
	if replica := node.Host.Find(at); replica != nil {
		return replica.Route().Leader
	}
	if known := node.Router.Directory().Find(at); known != nil {
		return known.Leader
	}
	node.Router.Refresh()
	return 0
}

// Send sends work to another node, once. It reports false if there is no link to that node.
func (w *WorkRouter) Send(to keyspace.NodeID, op *peerpb.Op, done func(*pb.Result)) bool {
	node := &w.gateway.config
	return node.Transport.Alive(to) && node.Transport.Forward(to, op, func(result *pb.Result) {
		for _, route := range result.Hint.GetRoutes() {
			node.Router.Learn(keyspace.RouteFrom(route))
		}
		done(result)
	})
}

// receive hands work to the worker, and corrects the map of a sender that took this node for the key's leader.
func (w *WorkRouter) receive(from origin, op *peerpb.Op, done func(*pb.Result)) {
	node, worker := &w.gateway.config, w.worker.Load()
	if worker == nil {
		done(noWorker)
		return
	}
	if len(op.Key) == 0 || w.LeaderOf(op.Tenant, op.Key) == node.Node || !from.hints.Allow() {
		(*worker)(op, done)
		return
	}
	d := &delivery{gateway: w.gateway, op: op, at: w.home(op.Tenant, op.Key)}
	d.replica = node.Host.Find(d.at)
	hint := d.routeHint()
	(*worker)(op, func(result *pb.Result) { done(withHint(result, hint)) })
}

// Count counts a get or a put that work has made, as heat and as usage.
func (w *WorkRouter) Count(op *peerpb.Op, valueBytes int) {
	node, at := &w.gateway.config, w.home(op.Tenant, op.Key)
	known := node.Router.Directory().Find(at)
	if known == nil {
		return
	}
	request := hotspot.Request{Partition: known.ID, Address: at.Address, Kind: op.Kind, Caller: op.Caller, Bytes: len(op.Key) + valueBytes, Count: 1}
	w.gateway.observe(w.Now(), request)
	node.Meter.Served(keyspace.Tenant(op.Tenant), operation.IsWrite(op), request.Count, request.Bytes)
}
