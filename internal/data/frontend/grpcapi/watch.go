package grpcapi

import (
	"context"
	"errors"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/data/ingress"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/watch"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (s kvService) Watch(r *pb.WatchRequest, stream pb.KV_WatchServer) error {
	ctx := stream.Context()
	client, err := currentClientOf(ctx, s.gateway)
	if err != nil {
		return err
	}
	request, err := watch.Parse(r)
	if err != nil {
		return rpc.Invalid("%v", err)
	}
	err = s.gateway.Watch(ctx, client, request, watchSink{ingress.NewPusher(stream)})
	if refused := new(route.Error); errors.As(err, &refused) {
		return errorOf(refused.Result)
	} else if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return err
}

// watchSink sends a watch's responses on its stream.
type watchSink struct{ *ingress.Pusher }

func (s watchSink) Send(_ context.Context, response *watch.Response) (refusal *pb.Result, err error) {
	if sent, err := s.Push(response, response.SizeVT()); sent || err != nil {
		return nil, err
	}
	return noRoom, nil
}
