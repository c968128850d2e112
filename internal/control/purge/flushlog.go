package purge

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Test suites flush all the time, and the cluster keeps only so many events. So within quietTime a node
// records a command once for each tenant, and at most maxRecent flushes in all.
const (
	quietTime = time.Minute
	maxRecent = 64
)

// Flush is a FLUSHALL or a FLUSHDB that has deleted keys.
type Flush struct {
	Command string
	Tenant  keyspace.Tenant
}

// FlushLog turns one node's flushes into events. It is safe for concurrent use.
type FlushLog struct {
	// Store stores an event.
	Store func(context.Context, metastore.Event)

	mu     sync.Mutex
	recent map[Flush]time.Time
}

// Record stores the event of a flush, unless the node has lately stored one like it.
func (l *FlushLog) Record(ctx context.Context, flush Flush, actor string) {
	if !l.admit(time.Now(), flush) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	why := reason.Format("A Redis client deleted its keys with %s. Repeats through the same node within a minute leave no event.", flush.Command)
	l.Store(ctx, metastore.TenantEvent("flush", flush.Tenant, why).By(actor))
}

func (l *FlushLog) admit(now time.Time, flush Flush) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.recent, func(_ Flush, at time.Time) bool { return now.Sub(at) >= quietTime })
	if _, repeated := l.recent[flush]; repeated || len(l.recent) >= maxRecent {
		return false
	}
	if l.recent == nil {
		l.recent = map[Flush]time.Time{}
	}
	l.recent[flush] = now
	return true
}
