package workload

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/client"
)

// Stream dials Heatsink with the Go client.
func Stream(endpoints []string, options ...client.Option) Dialer {
	return func(ctx context.Context, number int) (Store, error) {
		count := new(replyCounts)
		own := []client.Option{client.WithName(clientName(number)), client.WithDialOptions(grpc.WithChainStreamInterceptor(count.watchStream))}
		c, err := client.Dial(ctx, endpoints, slices.Concat(options, own)...)
		if err != nil {
			return nil, err
		}
		return streamStore{c, count}, nil
	}
}

func clientName(number int) string {
	if number == botNumber {
		return "bench-bot"
	}
	return "bench-" + strconv.Itoa(number)
}

type streamStore struct {
	*client.Client
	*replyCounts
}

func (s streamStore) Get(ctx context.Context, tenant, key string) ([]byte, bool, error) {
	item, err := s.Tenant(tenant).Get(ctx, key)
	if errors.Is(err, client.ErrNotFound) {
		return nil, false, nil
	}
	return item.Value, err == nil, err
}

func (s streamStore) Put(ctx context.Context, tenant, key string, value []byte) error {
	_, err := s.Tenant(tenant).Put(ctx, key, value)
	return err
}

func (s streamStore) PutBulk(ctx context.Context, tenant, key string, value []byte) error {
	_, err := s.Tenant(tenant).Put(ctx, key, value, client.Bulk())
	return err
}

func (s streamStore) Add(ctx context.Context, tenant, key string, delta int64) error {
	return s.Tenant(tenant).Add(ctx, key, delta)
}

func (s streamStore) Increment(ctx context.Context, tenant, key string, delta int64) (int64, bool, error) {
	value, err := s.Tenant(tenant).Increment(ctx, key, delta, client.Min(0))
	if errors.Is(err, client.ErrOutOfRange) {
		return 0, false, nil
	}
	return value, err == nil, err
}

func (s streamStore) Commit(ctx context.Context, tenant string, txn Txn) (int64, bool, error) {
	calls := s.Tenant(tenant).Txn().Increment(txn.From, -txn.Amount, client.Min(0))
	if txn.Order != nil {
		calls.Put(txn.To, txn.Order)
	} else {
		calls.Increment(txn.To, txn.Amount)
	}
	results, err := calls.Commit(ctx)
	switch {
	case errors.Is(err, client.ErrOutOfRange):
		return 0, false, nil
	case err != nil:
		return 0, false, err
	}
	return results[0].Number, true, nil
}

func (s streamStore) Delete(ctx context.Context, tenant, key string) error {
	_, err := s.Tenant(tenant).Delete(ctx, key)
	return err
}

func (s streamStore) Scan(ctx context.Context, tenant string, r Range, visit func(string, []byte)) error {
	options := []client.ScanOption{client.Start(r.Start), client.End(r.End), client.Limit(r.Limit)}
	if r.Reverse {
		options = append(options, client.Reverse())
	}
	for item, err := range s.Tenant(tenant).Scan(ctx, options...) {
		if err != nil {
			return err
		}
		visit(item.Key, item.Value)
	}
	return nil
}
