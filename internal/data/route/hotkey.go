package route

import (
	"bytes"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A client that answers from its cache still fetches this often. That reports the
	// reads, without which the key would seem to have cooled.
	heatInterval = 250 * time.Millisecond
	// maxWaitingReads bounds the reads that wait for one key's next fetch.
	maxWaitingReads = 1 << 16
)

var (
	tooManyReads = operation.Refusal(pb.Code_CODE_BUSY, "too many reads are waiting for this key")
	fetchOverdue = operation.Refusal(pb.Code_CODE_UNREACHABLE, overdue.Message)
)

// hotKey has one fetch under way at most. A read joins only the next one, which is sent
// after it arrived; that is what keeps a collapsed read linearizable. All its times are
// uptimes of the table.
type hotKey struct {
	table   *HotKeys
	address keyspace.Address

	mu       sync.Mutex
	waiting  []func(*pb.Result)
	fetching bool
	// sentAt is when the latest fetch was sent. absorbed counts the reads that the cache has
	// answered since then, which the next fetch reports.
	sentAt   time.Duration
	absorbed uint32

	cached *cached
	// A fetch sent before writtenAt may have missed a write of this process.
	writtenAt time.Duration
	retired   bool

	allowedStaleness, allowedUntil time.Duration
}

// cached is the result of a fetch. It was current at some moment after sentAt.
type cached struct {
	result            *pb.Result
	sentAt, expiresAt time.Duration
}

func newHotKey(table *HotKeys, address keyspace.Address) *hotKey {
	return &hotKey{table: table, address: address, sentAt: table.uptime()}
}

func (k *hotKey) read(op *peerpb.Op, done func(*pb.Result)) {
	k.mu.Lock()
	answer, due := k.fromCache(op)
	switch {
	case answer != nil:
		k.absorbed++
	case len(k.waiting) >= maxWaitingReads:
		answer = tooManyReads
	default:
		k.waiting, due = append(k.waiting, done), true
	}
	start := due && !k.fetching
	k.fetching = k.fetching || start
	k.mu.Unlock()

	if answer != nil {
		done(answer)
	}
	if start {
		go k.fetchAll()
	}
}

// fromCache returns an answer if the read allows its age, and whether a fetch is due
// all the same. The caller holds mu.
func (k *hotKey) fromCache(op *peerpb.Op) (answer *pb.Result, due bool) {
	c, staleness := k.cached, time.Duration(op.GetMaxStaleness())
	if c == nil || staleness == 0 && (op.MaxStaleness != nil || k.allowedStaleness == 0) {
		return nil, false
	}
	now := k.table.uptime()
	if op.MaxStaleness == nil && now < k.allowedUntil {
		staleness = k.allowedStaleness
	}
	age := max(now-c.sentAt, 1)
	if age > staleness || now >= c.expiresAt || c.sentAt <= k.writtenAt {
		return nil, false
	}
	r := c.result
	answer = &pb.Result{Found: r.Found, Value: r.Value, Version: r.Version, ExpireTime: r.ExpireTime, Age: int64(age)}
	return answer, k.table.config.followHints && now-k.sentAt > heatInterval
}

// fetchAll fetches until no read waits. It runs on one goroutine at a time, while fetching is set.
func (k *hotKey) fetchAll() {
	limit := attemptTimeout
	for more := true; more; {
		runtime.Gosched() // let those who were just answered come again
		op, waiting, before, sentAt := k.nextFetch()
		result := k.fetch(op, limit)
		if limit *= 2; result != fetchOverdue {
			limit = attemptTimeout
		}
		if result.Code == pb.Code_CODE_OK {
			result = k.fetched(result, before, sentAt)
		} else if result.Hint.GetLimited() {
			k.table.drop(k)
		}
		for _, done := range waiting {
			done(result)
		}
		k.mu.Lock()
		more = len(k.waiting) > 0
		k.fetching = more
		k.mu.Unlock()
	}
}

// fetch makes one attempt, and gives it up after a time so that one hung node does not stop all reads
// of the key. The reads that waited for it are then retried, and join the next fetch.
func (k *hotKey) fetch(op *peerpb.Op, limit time.Duration) *pb.Result {
	results := make(chan *pb.Result, 1)
	k.table.config.Fetch(op, func(result *pb.Result) { results <- result })
	select {
	case result := <-results:
		return result
	case <-time.After(limit):
		return fetchOverdue
	}
}

// nextFetch takes the reads that are waiting, and returns the fetch that will answer them.
func (k *hotKey) nextFetch() (op *peerpb.Op, waiting []func(*pb.Result), before *cached, sentAt time.Duration) {
	tenant, lane, key := k.address.Decode()
	op = &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: string(tenant), Lane: uint32(lane), Key: key, MaxStaleness: linearizable}
	k.mu.Lock()
	defer k.mu.Unlock()
	waiting, k.waiting, k.sentAt = k.waiting, nil, k.table.uptime()
	if k.table.config.followHints {
		op.Absorbed = max(k.absorbed+uint32(len(waiting)), 1) - 1
	} else {
		op.Counted = true
	}
	if k.absorbed = 0; k.cached != nil {
		op.KnownVersion = k.cached.result.Version
	}
	return op, waiting, k.cached, k.sentAt
}

// fetched caches a fetch's result, and returns it with the value put back if that was left out.
func (k *hotKey) fetched(fetched *pb.Result, before *cached, sentAt time.Duration) *pb.Result {
	result := &pb.Result{Found: fetched.Found, Version: fetched.Version, ExpireTime: fetched.ExpireTime, Salt: fetched.Salt}
	if before != nil && fetched.Found && fetched.Version == before.result.Version {
		result.Value = before.result.Value
	} else {
		result.Value = bytes.Clone(fetched.Value)
	}
	next := &cached{result: result, sentAt: sentAt, expiresAt: math.MaxInt64}
	if result.ExpireTime != 0 { // counted from the sending, so as to err early
		next.expiresAt = sentAt + time.Unix(0, result.ExpireTime).Sub(k.table.config.Now())
	}
	if result.Salt != nil { // only a part of the value
		next = nil
	}
	k.mu.Lock()
	k.keep(next)
	k.mu.Unlock()

	if hint := fetched.Hint; k.table.config.followHints {
		k.allow(time.Duration(hint.GetCacheStaleness()), sentAt+time.Duration(hint.GetCacheFor()))
		if !hint.GetSpreadKey() {
			k.table.drop(k)
		}
	}
	return result
}

// keep replaces the cached result, if the budget has room. The caller holds mu.
func (k *hotKey) keep(next *cached) {
	total := &k.table.cachedBytes
	if k.cached != nil {
		total.Add(-int64(len(k.cached.result.Value)))
		k.cached = nil
	}
	if next == nil || k.retired {
		return
	}
	if bytes := int64(len(next.result.Value)); total.Add(bytes) > int64(k.table.config.CacheBytes) {
		total.Add(-bytes)
		return
	}
	k.cached = next
}

func (k *hotKey) allow(staleness, until time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.allowedStaleness, k.allowedUntil = staleness, until
}

func (k *hotKey) outdate() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.writtenAt = k.table.uptime()
}

func (k *hotKey) retire() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.retired = true
	k.keep(nil)
}

func (k *hotKey) idleFor(now time.Duration) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return now - k.sentAt
}
