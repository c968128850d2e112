package run

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/traffic"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A limit lapses by itself, so that one whose removal fails holds up no recovery.
	limitFor = 1500 * time.Millisecond

	cacheStaleness = 300 * time.Millisecond
	cacheFor       = 3 * time.Second
)

// prepareTenants creates the tenant and sets the limit that the traffic expects.
func (r *runner) prepareTenants(ctx context.Context) error {
	if err := command(ctx, r.console, pb.AdminClient.CreateTenant, traffic.HashedTenant()); unless(err, codes.AlreadyExists) != nil {
		return err
	}
	return command(ctx, r.console, pb.AdminClient.SetLimit, &pb.SetLimitRequest{Limit: traffic.StandingLimit()})
}

// keepLimiting sets one brief limit after another, and removes some early. Under faults,
// any of the operator's commands in this file may fail.
func (r *runner) keepLimiting(ctx context.Context) {
	random := rand.New(rand.NewPCG(r.Seed, 5))
	for syncx.Sleep(ctx, time.Second); ctx.Err() == nil; syncx.Sleep(ctx, 2*limitFor) {
		limited, cancel := context.WithTimeout(ctx, commandTimeout)
		set, err := ask(limited, r.console, pb.AdminClient.SetLimit, &pb.SetLimitRequest{Limit: r.traffic.AnyLimit(), Duration: durationpb.New(limitFor)})
		if err == nil && random.IntN(3) == 0 && syncx.Sleep(limited, limitFor*2/3) {
			_ = command(limited, r.console, pb.AdminClient.RemoveLimit, &pb.RemoveLimitRequest{Id: set.GetLimit().GetId()})
		}
		cancel()
	}
}

// keepIsolating isolates one tenant after another and has it rejoin, on nodes of its
// own if there are enough.
func (r *runner) keepIsolating(ctx context.Context) {
	ownNodes := r.mostReplicas()
	random := rand.New(rand.NewPCG(r.Seed, 6))
	for syncx.Sleep(ctx, 2*time.Second); ctx.Err() == nil; syncx.Sleep(ctx, 4*time.Second) {
		request := &pb.IsolateTenantRequest{Tenant: r.traffic.AnyTenant()}
		if live := r.watcher.view().live(); len(live) >= 2*ownNodes && random.IntN(2) == 0 {
			random.Shuffle(len(live), func(i, j int) { live[i], live[j] = live[j], live[i] })
			request.Nodes = live[:ownNodes]
		}
		_ = command(ctx, r.console, admincall.Collected(pb.AdminClient.IsolateTenant), request)
		syncx.Sleep(ctx, 3*time.Second)
		limited, cancel := context.WithTimeout(ctx, commandTimeout)
		_ = retry(limited, func() error {
			return longCommand(limited, r.console, pb.AdminClient.RejoinTenant, &pb.RejoinTenantRequest{Tenant: request.Tenant, Automatic: true})
		})
		cancel()
	}
}

// keepCaching lets each hot key be cached for a part of its time.
func (r *runner) keepCaching(ctx context.Context) {
	for last := ""; ctx.Err() == nil; syncx.Sleep(ctx, 200*time.Millisecond) {
		tenant, key := r.traffic.KeyToCache()
		if key == "" || key == last {
			continue
		}
		permit := history.Permit{Tenant: tenant, Key: key, Staleness: cacheStaleness, From: r.now(), Until: math.MaxInt64}
		request := &pb.CacheKeyRequest{Tenant: tenant, Key: []byte(key), Staleness: durationpb.New(cacheStaleness), Duration: durationpb.New(cacheFor)}
		if command(ctx, r.console, pb.AdminClient.CacheKey, request) == nil {
			last, permit.Until = key, r.now()+cacheFor
		}
		r.mu.Lock()
		r.record.Permits = append(r.record.Permits, permit)
		r.mu.Unlock()
	}
}
