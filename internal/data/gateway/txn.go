package gateway

import (
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// coordinate makes one attempt at a transaction, as its sender sees it.
func (g *Gateway) coordinate(from origin, op *peerpb.Op, done func(*pb.Result)) {
	if refusal := g.UpgradePending("transactions", version.Transactions); refusal != nil {
		done(refusal)
		return
	}
	if op.Caller == "" && from.caller != "" { // it came on a stream, so no other goroutine holds it
		op.Caller = from.caller
	}
	g.txns.Coordinate(op, func(result *pb.Result) {
		if operation.Final(result) && !op.Counted {
			g.meterTxn(op, result)
		}
		hint := result.Hint
		if result.Code != pb.Code_CODE_THROTTLED {
			hint = g.txnHint(from, op, result)
		}
		if hint != result.Hint || result.Repeated {
			result = withHint(result, hint)
			result.Repeated = false
		}
		done(result)
	})
}

// meterTxn counts each call of a transaction as usage.
func (g *Gateway) meterTxn(op *peerpb.Op, result *pb.Result) {
	var reads, writes, writtenBytes int
	readBytes := operation.ValueBytes(result)
	for _, call := range op.Calls {
		if operation.IsWrite(call) {
			writes, writtenBytes = writes+1, writtenBytes+len(call.Key)+len(call.Value)
		} else {
			reads, readBytes = reads+1, readBytes+len(call.Key)
		}
	}
	if reads > 0 {
		g.config.Meter.Served(keyspace.Tenant(op.Tenant), false, reads, readBytes)
	}
	if writes > 0 {
		g.config.Meter.Served(keyspace.Tenant(op.Tenant), true, writes, writtenBytes)
	}
}

// txnHint corrects the map of a sender that would have done better to choose another coordinator.
func (g *Gateway) txnHint(from origin, op *peerpb.Op, result *pb.Result) *pb.Hint {
	if from.hints == nil {
		return nil
	}
	directory := g.config.Router.Directory()
	decider, best := directory.Find(operation.Position(op)), route.BestCoordinator(directory, op)
	if decider == nil || best == nil || operation.Final(result) && (best.Leader == g.config.Node || !from.hints.Allow()) {
		return nil
	}
	tenant := keyspace.Tenant(op.Tenant)
	return &pb.Hint{Routes: []*pb.Route{route.ForHint(*decider, tenant), route.ForHint(*best, tenant)}}
}
