package gateway

import (
	"context"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/watch"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Opening a watch is authorized and admitted as a read of its first key. Each response that has events is
// one more read, of its size: against limits, as heat and as usage. A watch that is past a limit is slowed,
// and so gets fewer and later states.

var (
	watchOpened = new(pb.Result)
	// sizes stands in for a response's bytes, since limits charge a read by the length of its value. It is never touched.
	sizes [operation.MaxMessageBytes]byte
)

// Watch serves a watch until the context ends or the sink fails. A refusal is a *route.Error.
func (g *Gateway) Watch(ctx context.Context, client Client, watched watch.Request, sink watch.Sink) error {
	op := &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: string(watched.Tenant), Key: []byte(watched.Start)}
	metered := &meteredSink{Sink: sink, request: request{gateway: g, client: client, op: op}}
	opening, refusal := metered.admit(ctx)
	if refusal != nil {
		return route.Err(refusal)
	}
	opening.leave(watchOpened)
	if refusal := g.UpgradePending("watches", version.Watch); refusal != nil {
		return route.Err(refusal)
	}
	return g.config.Watches.Serve(ctx, watched, metered)
}

// meteredSink admits and counts the responses of one watch.
type meteredSink struct {
	watch.Sink
	request request
	result  pb.Result
}

func (s *meteredSink) admit(ctx context.Context) (admitted request, refusal *pb.Result) {
	admitted = s.request
	refusal, mustWait := admitted.enter()
	if mustWait {
		admitted, refusal = admitted.awaitTurn(ctx)
	}
	if refusal != nil {
		admitted.gateway.meterRefusal(admitted.op.Tenant, 1, refusal)
	}
	return admitted, refusal
}

func (s *meteredSink) Send(ctx context.Context, response *watch.Response) (refusal *pb.Result, err error) {
	events, first := response.Events()
	if events == 0 {
		return s.Sink.Send(ctx, response)
	}
	admitted, refusal := s.admit(ctx)
	if refusal != nil {
		return refusal, nil
	}
	if refusal, err = s.Sink.Send(ctx, response); refusal != nil {
		admitted.leave(refusal)
		return refusal, err
	}
	size := min(response.SizeVT(), len(sizes))
	s.result.Value = sizes[:size]
	admitted.leave(&s.result)
	s.count(first, size)
	return nil, err
}

// count reports a response as a read of its first key. It begins no reflex, since a watch's reads are shared already.
func (s *meteredSink) count(a keyspace.Address, size int) {
	config := &s.request.gateway.config
	config.Meter.Served(keyspace.Tenant(s.request.op.Tenant), false, 1, size)
	if route := config.Router.Directory().Find(keyspace.Position{Address: a}); route != nil {
		config.Detector.Observe(config.Clock.Now(), hotspot.Request{
			Partition: route.ID, Address: a, Kind: pb.Kind_KIND_GET, Caller: s.request.client.Name, Bytes: size, Count: 1,
		})
	}
}
