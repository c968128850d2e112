package workload

import (
	"context"
	"iter"

	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Heatsink's watches begin with the keys that are there, so that one which falls behind and is reset has
// to read them all again.

func (s streamStore) Publish(ctx context.Context, tenant, key string, value []byte) (uint64, error) {
	version, err := s.Tenant(tenant).Put(ctx, key, value)
	return uint64(version), err
}

func (s streamStore) Watch(ctx context.Context, tenant, key string, o Observer) error {
	var watch iter.Seq2[client.Changes, error]
	if key == "" {
		watch = s.Tenant(tenant).Watch(ctx)
	} else {
		watch = s.Tenant(tenant).WatchKey(ctx, key)
	}
	for changes, err := range watch {
		if err != nil {
			return err
		}
		if changes.Stale != nil {
			return changes.Stale
		}
		for _, e := range changes.Events {
			o.Event(e.Key, e.Value, uint64(e.Version))
		}
		if changes.Synced {
			o.Synced()
		}
	}
	return ctx.Err()
}

func (s *unaryStore) Publish(ctx context.Context, tenant, key string, value []byte) (uint64, error) {
	reply, err := s.next().Put(ctx, &pb.PutRequest{Tenant: tenant, Key: []byte(key), Value: value})
	return reply.GetVersion(), err
}

func (s *unaryStore) Watch(ctx context.Context, tenant, key string, o Observer) error {
	ctx = metadata.AppendToOutgoingContext(ctx, rpc.ClientHeader, s.name)
	stream, err := s.next().Watch(ctx, &pb.WatchRequest{Tenant: tenant, Key: []byte(key)})
	for err == nil {
		var response *pb.WatchResponse
		response, err = stream.Recv()
		for _, e := range response.GetEvents() {
			o.Event(string(e.Key), e.Value, e.Version)
		}
		if response.GetSynced() {
			o.Synced()
		}
	}
	return err
}
