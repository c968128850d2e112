package backup

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// The puts in flight total at most windowBytes. Each one counts as its data plus putBytes.
	windowBytes = 4 << 20
	putBytes    = 4 << 10
	// maxSalted bounds the counters that are salted again.
	maxSalted = 1024
)

// loader writes records as ordinary puts, which are routed, retried and throttled like any other. They
// are marked as bulk, so that the hot spot detector does not take their order for sequential writes.
type loader struct {
	router       *route.Router
	versionFloor uint64
	window       *semaphore.Weighted
	puts         *errgroup.Group
	// ctx ends with the first put that fails.
	ctx context.Context

	keys, bytes atomic.Uint64 // written so far
	salted      []saltedKey
	// unsalted counts the counters that did not fit into salted.
	unsalted int
}

type saltedKey struct {
	tenant  keyspace.Tenant
	key     []byte
	stripes int
}

func newLoader(ctx context.Context, router *route.Router, versionFloor uint64) *loader {
	l := &loader{router: router, versionFloor: versionFloor, window: semaphore.NewWeighted(windowBytes)}
	l.puts, l.ctx = errgroup.WithContext(ctx)
	return l
}

// load starts a put for each record, and returns once the last one is in flight.
func (l *loader) load(tenant keyspace.Tenant, records []*pb.BackupRecord) error {
	for _, record := range records {
		op := &peerpb.Op{
			Kind: pb.Kind_KIND_PUT, Tenant: string(tenant), Key: record.GetKey(), Value: record.GetValue(),
			ExpireTime: record.GetExpireTime(), VersionFloor: l.versionFloor, Bulk: true, Restored: true,
		}
		if err := operation.CheckOp(op); err != nil {
			return status.Errorf(codes.InvalidArgument, "a record of tenant %s: %v", tenant, err)
		}
		size := len(op.Key) + len(op.Value)
		if l.window.Acquire(l.ctx, int64(size+putBytes)) != nil {
			return context.Cause(l.ctx)
		}
		l.puts.Go(func() error {
			defer l.window.Release(int64(size + putBytes))
			if err := route.Err(l.router.Do(l.ctx, op)); err != nil {
				return fmt.Errorf("write to tenant %s: %w", tenant, err)
			}
			l.keys.Add(1)
			l.bytes.Add(uint64(size))
			return nil
		})
		if stripes := int(record.GetStripes()); stripes > 0 && len(l.salted) < maxSalted {
			l.salted = append(l.salted, saltedKey{tenant, bytes.Clone(record.GetKey()), stripes})
		} else if stripes > 0 {
			l.unsalted++
		}
	}
	return nil
}

// drain waits for all puts. Nothing can be loaded afterwards.
func (l *loader) drain() error { return l.puts.Wait() }

// saltAgain salts the counters that an operator had salted in the source cluster, and returns a note
// for each that it could not. Those counters have their whole value all the same.
func (l *loader) saltAgain(ctx context.Context) (notes []string) {
	for _, s := range l.salted {
		if err := salt.Salt(ctx, l.router, s.tenant, s.key, s.stripes, true); err != nil {
			notes = append(notes, fmt.Sprintf("counter %s is restored, but not salted: %v", keyspace.Encode(s.tenant, 0, s.key), err))
		}
	}
	if l.unsalted > 0 {
		notes = append(notes, fmt.Sprintf("%d counters past the first %d are restored, but not salted", l.unsalted, maxSalted))
	}
	return notes
}
