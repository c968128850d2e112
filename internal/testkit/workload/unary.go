package workload

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Unary dials Heatsink as a client in another language would: plain gRPC calls,
// sent to each of the nodes in turn, with no map, batches or retries.
func Unary(nodes []string, options ...grpc.DialOption) Dialer {
	return func(_ context.Context, number int) (Store, error) {
		if len(nodes) == 0 {
			return nil, errors.New("there is no live node to call")
		}
		s := &unaryStore{name: clientName(number)}
		options := slices.Concat(rpc.DialOptions(), options, []grpc.DialOption{grpc.WithChainUnaryInterceptor(s.intercept)})
		s.turn.Store(uint64(number))
		var err error
		s.Conns, err = DialAll(nodes, options...)
		return s, err
	}
}

type unaryStore struct {
	replyCounts
	Conns
	name string
	turn atomic.Uint64
}

func (s *unaryStore) intercept(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(metadata.AppendToOutgoingContext(ctx, rpc.ClientHeader, s.name), method, request, reply, conn, options...)
	if err != nil && refused(err) {
		s.refusals.Add(1)
	}
	return err
}

func (s *unaryStore) next() pb.KVClient {
	return pb.NewKVClient(s.Conns[s.turn.Add(1)%uint64(len(s.Conns))])
}

func (s *unaryStore) Get(ctx context.Context, tenant, key string) ([]byte, bool, error) {
	reply, err := s.next().Get(ctx, &pb.GetRequest{Tenant: tenant, Key: []byte(key)})
	return reply.GetValue(), reply.GetFound(), err
}

func (s *unaryStore) Put(ctx context.Context, tenant, key string, value []byte) error {
	_, err := s.next().Put(ctx, &pb.PutRequest{Tenant: tenant, Key: []byte(key), Value: value})
	return err
}

func (s *unaryStore) PutBulk(ctx context.Context, tenant, key string, value []byte) error {
	_, err := s.next().Put(ctx, &pb.PutRequest{Tenant: tenant, Key: []byte(key), Value: value, Bulk: true})
	return err
}

func (s *unaryStore) Add(ctx context.Context, tenant, key string, delta int64) error {
	_, err := s.next().Add(ctx, &pb.AddRequest{Tenant: tenant, Key: []byte(key), Delta: delta})
	return err
}

func (s *unaryStore) Increment(ctx context.Context, tenant, key string, delta int64) (int64, bool, error) {
	reply, err := s.next().Increment(ctx, &pb.IncrementRequest{Tenant: tenant, Key: []byte(key), Delta: delta, Min: new(int64)})
	if status.Code(err) == codes.OutOfRange {
		return 0, false, nil
	}
	return reply.GetValue(), err == nil, err
}

// calls returns the transaction as the calls of a Txn or a Batch.
func (t Txn) calls() []*pb.Call {
	take := &pb.Call{Request: &pb.Call_Increment{Increment: &pb.IncrementRequest{Key: []byte(t.From), Delta: -t.Amount, Min: new(int64)}}}
	if t.Order != nil {
		return []*pb.Call{take, {Request: &pb.Call_Put{Put: &pb.PutRequest{Key: []byte(t.To), Value: t.Order}}}}
	}
	return []*pb.Call{take, {Request: &pb.Call_Increment{Increment: &pb.IncrementRequest{Key: []byte(t.To), Delta: t.Amount}}}}
}

func (s *unaryStore) Commit(ctx context.Context, tenant string, txn Txn) (int64, bool, error) {
	reply, err := s.next().Txn(ctx, &pb.TxnRequest{Tenant: tenant, Calls: txn.calls()})
	switch {
	case status.Code(err) == codes.OutOfRange:
		return 0, false, nil
	case err != nil:
		return 0, false, err
	}
	return reply.Results[0].GetIncrement().GetValue(), true, nil
}

// Batches is Unary, but sends the calls of each transaction as a Batch, which is not atomic.
func Batches(nodes []string) Dialer {
	return func(ctx context.Context, number int) (Store, error) {
		s, err := Unary(nodes)(ctx, number)
		if err != nil {
			return nil, err
		}
		return batchStore{s.(*unaryStore)}, nil
	}
}

type batchStore struct{ *unaryStore }

func (s batchStore) Commit(ctx context.Context, tenant string, txn Txn) (int64, bool, error) {
	reply, err := s.next().Batch(ctx, &pb.BatchRequest{Tenant: tenant, Calls: txn.calls()})
	if err != nil {
		return 0, false, err
	}
	for _, result := range reply.Results {
		// Not a refusal, whatever its code, since the other call may have been applied.
		if failure := result.GetStatus(); failure != nil {
			return 0, false, errors.New(failure.Message)
		}
	}
	return reply.Results[0].GetIncrement().GetValue(), true, nil
}

func (s *unaryStore) Delete(ctx context.Context, tenant, key string) error {
	_, err := s.next().Delete(ctx, &pb.DeleteRequest{Tenant: tenant, Key: []byte(key)})
	return err
}

func (s *unaryStore) Scan(ctx context.Context, tenant string, r Range, visit func(string, []byte)) error {
	token := ""
	for seen := 0; r.Limit == 0 || seen < r.Limit; {
		request := &pb.ScanRequest{Tenant: tenant, Start: []byte(r.Start), End: []byte(r.End), Reverse: r.Reverse, PageToken: token}
		if r.Limit > 0 {
			request.Limit = int32(min(r.Limit-seen, operation.MaxScanItems))
		}
		page, err := s.next().Scan(ctx, request)
		if err != nil {
			return err
		}
		for _, item := range page.Items {
			visit(string(item.Key), item.Value)
		}
		seen += len(page.Items)
		if token = page.NextPageToken; token == "" {
			break
		}
	}
	return nil
}
