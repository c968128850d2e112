package shared

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	cursorLifetime = 11 * time.Minute
	// A cursor has few enough bits for clients that hold numbers as floats.
	cursorBits = 53
	// A node stores cursors no faster than this, which with their lifetime bounds their size.
	cursorBytesPerSecond = 128 << 10
	cursorBurstBytes     = 4 << 20
	cursorRowBytes       = 64
	cachedCursorBytes    = 1 << 20
	// Once a cursor could not be stored, none is for this long, so that not every page waits.
	cursorStoreRest = 10 * time.Second
)

// Cursors keeps the positions of scans. It is safe for concurrent use.
type Cursors struct {
	rows
	pace   *rate.Limiter
	cached cache[string, []byte]
	// failed is when a cursor last could not be stored.
	failed atomic.Pointer[time.Time]
}

// NewCursors returns a node's cursors.
func NewCursors(cluster view.Cluster) *Cursors {
	c := &Cursors{rows: rows{cluster}, pace: rate.NewLimiter(cursorBytesPerSecond, cursorBurstBytes)}
	c.cached.generationBytes, c.cached.bytesOf = cachedCursorBytes, func(position []byte) int { return cursorRowBytes + len(position) }
	return c
}

// Of returns a tenant's cursors, for the length of one request.
func (c *Cursors) Of(ctx context.Context, tenant keyspace.Tenant) command.Cursors {
	return tenantCursors{c, ctx, tenant}
}

type tenantCursors struct {
	*Cursors
	ctx    context.Context
	tenant keyspace.Tenant
}

func (c tenantCursors) key(cursor uint64) string {
	return fmt.Sprintf("resp/cursor/%s/%d", c.tenant, cursor)
}

// Save derives the cursor from the position, so scans that are repeated share their rows.
func (c tenantCursors) Save(position []byte) (uint64, error) {
	sum := sha256.Sum256(position)
	cursor := binary.BigEndian.Uint64(sum[:])>>(64-cursorBits) | 1<<(cursorBits-1)
	if c.pace.WaitN(c.ctx, cursorRowBytes+len(position)) != nil {
		return 0, route.Err(&pb.Result{Code: pb.Code_CODE_BUSY, Message: "too many scans are under way"})
	}
	position = bytes.Clone(position)
	c.cached.put(c.key(cursor), position)
	if failed := c.failed.Load(); failed == nil || time.Since(*failed) > cursorStoreRest {
		if _, err := c.do(c.ctx, c.key(cursor), &peerpb.Op{Kind: pb.Kind_KIND_PUT, Value: position, Ttl: int64(cursorLifetime)}); err != nil {
			c.failed.Store(new(time.Now())) // the cursor still works on this node
		}
	}
	return cursor, nil
}

func (c tenantCursors) Load(cursor uint64) ([]byte, error) {
	if position, found := c.cached.get(c.key(cursor)); found {
		return position, nil
	}
	result, err := c.do(c.ctx, c.key(cursor), &peerpb.Op{Kind: pb.Kind_KIND_GET})
	return result.GetValue(), err
}
