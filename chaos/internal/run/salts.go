package run

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// keepSalting salts and unsalts keys under traffic, as an operator would.
func (r *runner) keepSalting(ctx context.Context) {
	var operators sync.WaitGroup
	for i, choose := range []func() (tenant, key string){r.traffic.CounterToSalt, r.traffic.RegisterToSalt} {
		random := rand.New(rand.NewPCG(r.Seed, uint64(3+i)))
		operators.Go(func() {
			for ; ctx.Err() == nil; syncx.Sleep(ctx, 400*time.Millisecond) {
				tenant, key := choose()
				if key == "" {
					continue
				}
				// Salting often fails, because a register may not hold a number. A salt that failed
				// under a fault may still apply, so the key is unsalted either way.
				if r.salt(ctx, random, tenant, key) == nil {
					syncx.Sleep(ctx, time.Duration(random.Int64N(int64(2500*time.Millisecond))))
				}
				_ = retry(ctx, func() error { return r.unsalt(ctx, tenant, key) }) // fails only when ctx ends
			}
		})
	}
	operators.Wait()
}

// saltAndUnsalt passes every crash point of salting.
func (r *runner) saltAndUnsalt(ctx context.Context, random *rand.Rand) error {
	tenant, key := r.traffic.CounterToSalt()
	if key == "" {
		return errors.New("there is no counter yet")
	}
	if err := errors.Join(r.unsalt(ctx, tenant, key), r.salt(ctx, random, tenant, key)); err != nil {
		return err
	}
	syncx.Sleep(ctx, 300*time.Millisecond) // so that the stripes have something to lose
	return r.unsalt(ctx, tenant, key)
}

func (r *runner) salt(ctx context.Context, random *rand.Rand, tenant, key string) error {
	return command(ctx, r.console, pb.AdminClient.SaltKey, &pb.SaltKeyRequest{Tenant: tenant, Key: []byte(key), Stripes: 2 + random.Uint32N(2)})
}

func (r *runner) unsalt(ctx context.Context, tenant, key string) error {
	return command(ctx, r.console, pb.AdminClient.UnsaltKey, &pb.UnsaltKeyRequest{Tenant: tenant, Key: []byte(key)})
}
