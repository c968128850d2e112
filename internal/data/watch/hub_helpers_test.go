package watch

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func address(key string) keyspace.Address { return keyspace.Encode("shop", 0, []byte(key)) }

func oneKey(key string) Request { return Request{Keys: Keys{"shop", key, key + "\x00"}} }

// bench is a hub in virtual time. It also stands in for two partitions, which are split at "m" and
// whose counters' stripes never answer.
type bench struct {
	*Hub
	t        *testing.T
	watching context.Context
	watches  sync.WaitGroup
	routes   keyspace.Directory

	storeMu sync.Mutex
	// A record's version is the index at which it was written.
	applied uint64
	records map[string]*pb.Entry
	// down is the range in which no replica answers.
	down keyspace.Range
}

func runBench(t *testing.T, memoryBytes int64, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		b := &bench{t: t, watching: ctx, records: map[string]*pb.Entry{}}
		for _, r := range []keyspace.Range{{Start: keyspace.UserRange.Start, End: address("m")}, {Start: address("m"), End: keyspace.UserRange.End}} {
			b.routes = append(b.routes, keyspace.Route{Descriptor: keyspace.Descriptor{Range: r, Epoch: 1, Replicas: []keyspace.Replica{{Node: 1}}}, Leader: 1})
		}
		b.Hub = Start(Config{Node: 1, Replicas: b, Router: b, MemoryBytes: memoryBytes})
		defer b.Close()
		defer b.watches.Wait()
		defer cancel()
		test(t, b)
	})
}

func (b *bench) Directory() keyspace.Directory { return b.routes }
func (b *bench) Learn(...keyspace.Route)       {}
func (b *bench) Refresh()                      {}

func (b *bench) AddStripes(ctx context.Context, _ *pb.Entry) *pb.Result {
	<-ctx.Done()
	return &pb.Result{Code: pb.Code_CODE_UNREACHABLE}
}

func (b *bench) Changes(ctx context.Context, _ keyspace.NodeID, request *peerpb.ChangesRequest) *peerpb.ChangesResponse {
	for until := time.Now().Add(time.Duration(request.Wait)); ; {
		if page := b.page(request); page != nil && (len(page.Entries) > 0 || !time.Now().Before(until)) {
			return page
		}
		if !syncx.Sleep(ctx, time.Millisecond) {
			return nil
		}
	}
}

func (b *bench) page(request *peerpb.ChangesRequest) *peerpb.ChangesResponse {
	b.storeMu.Lock()
	defer b.storeMu.Unlock()
	asked, since := keyspace.Range{Start: keyspace.Address(request.Start), End: keyspace.Address(request.End)}, keyspace.RevisionsFrom(request.Since)
	if b.down.Contains(asked.Start) {
		return nil
	}
	page := &peerpb.ChangesResponse{
		Outcome: peerpb.ChangesResponse_OUTCOME_READ, Covered: keyspace.RevisionProto(asked, keyspace.Revision{Epoch: 1, Index: keyspace.Index(b.applied)}),
	}
	for key, record := range b.records {
		seen, known := since.Find(address(key))
		if asked.Contains(address(key)) && (request.List || known && record.Version > uint64(seen.Index) || request.Salted && record.Salt != nil) {
			page.Entries, page.AnySalted = append(page.Entries, proto.CloneOf(record)), page.AnySalted || record.Salt != nil
		}
	}
	return page
}

func (b *bench) write(key string, salt *pb.Salt) {
	b.storeMu.Lock()
	defer b.storeMu.Unlock()
	b.applied++
	b.records[key] = &pb.Entry{Key: []byte(address(key)), Version: b.applied, Salt: salt}
}

// watch opens some watches, and returns what the last of them is sent.
func (b *bench) watch(count int, request Request) (last *recorder) {
	for range count {
		sink := new(recorder)
		b.watches.Go(func() { _ = b.Serve(b.watching, request, sink) }) // the tests go by what it has sent
		last = sink
	}
	return last
}

// pass lets virtual time go by.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// recorder is a client that is always ready.
type recorder struct {
	mu            sync.Mutex
	events, syncs []time.Time
}

// takeEvents returns how many events have come since the last call.
func (r *recorder) takeEvents() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := len(r.events)
	r.events = nil
	return count
}

func (r *recorder) Ready(ctx context.Context) (int, time.Duration, error) {
	return 1 << 20, 0, ctx.Err()
}

func (r *recorder) Send(_ context.Context, response *Response) (*pb.Result, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for range response.events {
		r.events = append(r.events, time.Now())
	}
	if response.synced {
		r.syncs = append(r.syncs, time.Now())
	}
	return nil, nil
}
