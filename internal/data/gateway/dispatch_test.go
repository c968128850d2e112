package gateway

import (
	"testing"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestOnlyACrowdedWriterOfAFunnelledKeyIsToldItsLeader(t *testing.T) {
	const leader = 2
	router := route.New(route.Config{Self: 1})
	defer router.Close()
	router.Learn(keyspace.Route{Leader: leader, Term: 1, Descriptor: keyspace.Descriptor{
		ID: keyspace.FirstPartition, Epoch: 1, Range: keyspace.UserRange, Replicas: []keyspace.Replica{{Node: leader, ID: 1}},
	}})
	hintFor := func(openBehind uint64) (hint *pb.Hint) {
		op := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k"), OpenBehind: openBehind}
		d := &delivery{
			gateway: &Gateway{config: Config{Router: router}}, origin: origin{hints: rate.NewLimiter(rate.Inf, 0)},
			op: op, at: operation.Position(op), funnel: new(funnel), done: func(result *pb.Result) { hint = result.Hint },
		}
		d.relayed(new(pb.Result))
		return hint
	}

	if hint := hintFor(1000); hint.GetFunnel() || len(hint.GetRoutes()) != 1 || keyspace.RouteFrom(hint.Routes[0]).Leader != leader {
		t.Errorf("a crowded writer got the hint %v; want the route alone", hint)
	}
	if hint := hintFor(0); len(hint.GetRoutes()) > 0 {
		t.Errorf("a writer with no other write open was led past the funnel by the hint %v", hint)
	}
}
