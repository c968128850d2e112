package admin

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	maxStaleness = time.Hour
	maxCacheTime = 24 * time.Hour
)

// CacheKey implements pb.AdminServer.
func (s *Server) CacheKey(ctx context.Context, request *pb.CacheKeyRequest) (*pb.CacheKeyResponse, error) {
	address, err := addressOf(request.GetTenant(), request.GetKey(), 1)
	err = cmp.Or(err, checkDuration("staleness", request.GetStaleness(), maxStaleness), checkDuration("duration", request.GetDuration(), maxCacheTime))
	if err != nil {
		return nil, err
	}
	if err := requireKnown(ctx, s, address.Tenant()); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.CacheKey, func(c *controller.Controller) (*pb.CacheKeyResponse, error) {
		until, err := c.CachedKeys.Allow(ctx, c.Home(address), request.GetStaleness().AsDuration(), request.GetDuration().AsDuration())
		return &pb.CacheKeyResponse{ExpireTime: timestamppb.New(until)}, err
	})
}

// cached returns an operator's permission for stale reads of a key, or nil.
func cached(o *controller.Overview, address keyspace.Address) *peerpb.CachedKey {
	key, _ := slicex.Find(o.State.GetCachedKeys(), func(key *peerpb.CachedKey) bool {
		return keyspace.Address(key.GetAddress()) == address && key.GetUntil() > o.Now.UnixNano()
	})
	return key
}
