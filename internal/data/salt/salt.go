// Package salt spreads a counter over stripes, and folds it back, with exact results.
//
// The record at the counter's home says which phase it is in, and only advances. Every
// step here is an ordinary retried write that names the salt's generation and is safe to
// repeat or to arrive late. So whoever leads the home simply does what the record asks
// for, and a new leader needs nothing from the old one.
package salt

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const pollInterval = 10 * time.Millisecond

// Salt spreads a counter over some stripes, and returns once clients are told of them. A
// counter that is salted already stays as it is.
func Salt(ctx context.Context, router *route.Router, tenant keyspace.Tenant, key []byte, stripes int, byOperator bool) error {
	begin := &peerpb.SaltingOp{Step: peerpb.SaltingOp_STEP_BEGIN, Stripes: uint32(stripes), ByOperator: byOperator}
	return askHome(ctx, router, tenant, key, begin, func(now *pb.Result, generation uint64) (bool, error) {
		switch {
		case now.Salt.GetGeneration() >= generation:
			return true, nil
		case now.Version != generation || !now.Found:
			return false, errors.New("a call that needed the counter's exact value came between")
		}
		return false, nil
	})
}

// Unsalt folds a counter's stripes into its home, if it has any.
func Unsalt(ctx context.Context, router *route.Router, tenant keyspace.Tenant, key []byte) error {
	return askHome(ctx, router, tenant, key, &peerpb.SaltingOp{Step: peerpb.SaltingOp_STEP_UNSALT}, func(now *pb.Result, generation uint64) (bool, error) {
		return now.Salt == nil || now.Salt.Generation != generation, nil
	})
}

// IsSalted asks a counter's home whether its stripes are open, or being opened.
func IsSalted(ctx context.Context, router *route.Router, tenant keyspace.Tenant, key []byte) (salted bool, err error) {
	err = askHome(ctx, router, tenant, key, new(peerpb.SaltingOp), func(now *pb.Result, _ uint64) (bool, error) {
		salted = now.Found
		return true, nil
	})
	return salted, err
}

// askHome applies a step, and then watches the home with empty ones until it has had its
// effect. A step's result has the record's generation as its version, and is found while
// the stripes are being opened or are open.
func askHome(ctx context.Context, router *route.Router, tenant keyspace.Tenant, key []byte, step *peerpb.SaltingOp, done func(now *pb.Result, generation uint64) (bool, error)) error {
	send := func(step *peerpb.SaltingOp) *pb.Result {
		return router.Do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_SALTING, Tenant: string(tenant), Key: key, Salting: step, Counted: true})
	}
	asked := send(step)
	for now := asked; ; now = send(new(peerpb.SaltingOp)) {
		if err := route.Err(now); err != nil {
			return err
		}
		if finished, err := done(now, asked.Version); finished || err != nil {
			return err
		}
		if !syncx.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}
