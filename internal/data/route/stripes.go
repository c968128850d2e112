package route

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// get reads a key's home and then, only if that says so, its stripes.
func (r *Router) get(ctx context.Context, op *peerpb.Op) *pb.Result {
	for tries := 0; ; tries++ {
		home := r.atHome(ctx, op)
		if home.Salt == nil {
			return home
		}
		// A stripe is closed to readers only once the home holds its sum.
		if whole := r.addStripes(ctx, op, home); whole.Code != pb.Code_CODE_STRIPE_CLOSED {
			return whole
		}
		if !backOff(ctx, tries) {
			return tooLate
		}
	}
}

func (r *Router) addStripes(ctx context.Context, op *peerpb.Op, home *pb.Result) *pb.Result {
	parts := make([]*pb.Result, min(home.Salt.Stripes, keyspace.MaxStripes))
	var reads sync.WaitGroup
	for i := range parts {
		reads.Go(func() { parts[i] = r.DoAt(ctx, atStripe(op, home.Salt, i)) })
	}
	reads.Wait()
	value, _ := strconv.ParseInt(string(home.Value), 10, 64) // a salted key is a number
	version := home.Version
	for _, part := range parts {
		if part.Code != pb.Code_CODE_OK {
			return part
		}
		value, version = value+part.Number, version+part.Version
	}
	return &pb.Result{Found: true, Value: strconv.AppendInt(nil, value, 10), Version: version}
}

func atStripe(op *peerpb.Op, salt *pb.Salt, stripe int) *peerpb.Op {
	return &peerpb.Op{
		Kind: op.Kind, Tenant: op.Tenant, Lane: uint32(keyspace.FirstStripe) + uint32(stripe), Key: op.Key,
		Delta: op.Delta, Generation: salt.Generation, Absorbed: op.Absorbed, Caller: op.Caller,
	}
}

// addOnce carries out one add, or one sum of them. The key is nil unless it is hot. The add goes to a
// stripe if the key is known to have any, and to the home if not or once that stripe has refused it for good.
func (r *Router) addOnce(ctx context.Context, op *peerpb.Op, key *hotWrite) (result *pb.Result) {
	if key == nil {
		return r.atHome(ctx, op)
	}
	defer func() { key.limited.Store(result.Hint.GetLimited()) }()
	if salt := key.salt.Load(); salt != nil && op.RequestId == "" {
		stripe := rand.IntN(int(min(max(salt.Stripes, 1), keyspace.MaxStripes)))
		if result := r.DoAt(ctx, atStripe(op, salt, stripe)); result.Code != pb.Code_CODE_STRIPE_CLOSED {
			return result
		}
		key.salt.CompareAndSwap(salt, nil)
		op.Generation = salt.Generation
	}
	return r.atHome(ctx, op)
}
