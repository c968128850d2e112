package main

import (
	"context"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	batchWrites = 100
	valueBytes  = 256
	// A write that is acknowledged later than this is of no use to its caller.
	batchDeadline = 2 * time.Second
)

// batchWriters send Batch calls of puts to all nodes, as clients in another language would.
type batchWriters struct {
	conns    workload.Conns
	workload *workload.Workload
	noise    []byte
}

func newBatchWriters(conns workload.Conns, w *workload.Workload) *batchWriters {
	b := &batchWriters{conns: conns, workload: w, noise: make([]byte, 1<<20)}
	_, _ = cryptorand.Read(b.noise) // never fails
	return b
}

func (b *batchWriters) request() *pb.BatchRequest {
	keys := b.workload.Keys()
	request := &pb.BatchRequest{Tenant: b.workload.Tenant(), Calls: make([]*pb.Call, batchWrites)}
	for i := range request.Calls {
		put := &pb.PutRequest{Key: []byte(keys[rand.N(len(keys))]), Value: b.noise[rand.N(len(b.noise)-valueBytes):][:valueBytes]}
		request.Calls[i] = &pb.Call{Request: &pb.Call_Put{Put: put}}
	}
	return request
}

// batchLoad is a load in progress. Its counts are of single writes.
type batchLoad struct {
	sent, useful, refused, late atomic.Int64
	firstFailure                atomic.Pointer[status.Status]
	stop                        func()
}

// start has callers write batches, at most rate writes a second between them if that is
// above 0. A caller that is refused waits for as long as it is told, and what fell due
// meanwhile goes to the others.
func (b *batchWriters) start(ctx context.Context, callers int, rate float64) *batchLoad {
	load := new(batchLoad)
	var scheduled atomic.Int64
	began := time.Now()
	untilDue := func() time.Duration {
		if rate == 0 {
			return 0
		}
		return time.Duration(float64(scheduled.Add(batchWrites))/rate*float64(time.Second)) - time.Since(began)
	}
	load.stop = syncx.Workers(ctx, callers, func(running context.Context, n int) {
		kv := pb.NewKVClient(b.conns[n%len(b.conns)])
		for running.Err() == nil && syncx.Sleep(running, untilDue()) {
			if wait := load.write(ctx, kv, b.request()); wait > 0 {
				syncx.Sleep(running, wait+rand.N(wait/2+1)) // the loop sees the end
			}
		}
	})
	return load
}

// write returns the longest wait that a refusal asked for.
func (l *batchLoad) write(ctx context.Context, kv pb.KVClient, request *pb.BatchRequest) (wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, batchDeadline)
	defer cancel()
	l.sent.Add(batchWrites)
	reply, err := kv.Batch(ctx, request)
	if err != nil {
		return l.count(status.Convert(err), batchWrites)
	}
	for _, result := range reply.Results {
		if result.GetPut() != nil {
			l.useful.Add(1)
		} else {
			wait = max(wait, l.count(status.FromProto(result.GetStatus()), 1))
		}
	}
	return wait
}

// count classifies writes that did not succeed. A write that found no node or no leader counts as
// late.
func (l *batchLoad) count(s *status.Status, writes int64) (wait time.Duration) {
	switch s.Code() {
	case codes.DeadlineExceeded, codes.Unavailable, codes.Canceled:
		l.late.Add(writes)
		return 0
	case codes.ResourceExhausted:
		l.refused.Add(writes)
		for _, detail := range s.Details() {
			if info, ok := detail.(*errdetails.RetryInfo); ok {
				return info.RetryDelay.AsDuration()
			}
		}
	}
	l.firstFailure.CompareAndSwap(nil, s)
	return 0
}

// failure says so if a write was neither done, late, nor refused with RetryInfo.
func (l *batchLoad) failure() string {
	if s := l.firstFailure.Load(); s != nil {
		return fmt.Sprintf("a write failed without RetryInfo: %s: %s", s.Code(), s.Message())
	}
	return ""
}
