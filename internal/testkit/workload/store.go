package workload

import (
	"context"
	"errors"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Store is one independent client of whatever is being measured. It is safe for
// concurrent use.
type Store interface {
	Get(ctx context.Context, tenant, key string) (value []byte, found bool, err error)
	Put(ctx context.Context, tenant, key string, value []byte) error
	// PutBulk is Put for the loading of a data set, which is not traffic to adapt to.
	PutBulk(ctx context.Context, tenant, key string, value []byte) error
	Delete(ctx context.Context, tenant, key string) error
	Add(ctx context.Context, tenant, key string, delta int64) error
	// Increment changes a counter and returns its value, unless that would be below 0.
	Increment(ctx context.Context, tenant, key string, delta int64) (value int64, applied bool, err error)
	// Commit runs a transaction, and returns what is left in the counter that it takes from.
	Commit(ctx context.Context, tenant string, txn Txn) (left int64, applied bool, err error)
	// Scan visits the keys of a range in order.
	Scan(ctx context.Context, tenant string, r Range, visit func(key string, value []byte)) error
	Close() error
}

// Range is what a scan reads: the first Limit keys of [Start, End) or, in reverse,
// the last. An empty End and a Limit of 0 mean no bound.
type Range struct {
	Start, End string
	Reverse    bool
	Limit      int
}

// Dialer opens the store's client with the given number.
type Dialer func(ctx context.Context, number int) (Store, error)

// Clients are the stores that a run's callers share out among them.
type Clients []Store

// Connect opens n clients for the workload, or none if any fails. A workload with bystanders gets
// at least two, since the offender and the bystanders never share one.
func (w *Workload) Connect(ctx context.Context, dial Dialer, n int) (Clients, error) {
	if w.crowd != nil {
		n = max(2, n)
	}
	const dialsAtOnce = 16
	clients := make(Clients, n)
	dials, ctx := errgroup.WithContext(ctx)
	dials.SetLimit(dialsAtOnce)
	for i := range clients {
		number := i
		if i == 0 && w.crowd != nil && w.crowd.isBot() {
			number = botNumber
		}
		dials.Go(func() (err error) {
			clients[i], err = dial(ctx, number)
			return err
		})
	}
	if err := dials.Wait(); err != nil {
		_ = closeAll(slices.DeleteFunc(clients, func(s Store) bool { return s == nil })) // why the dial failed matters more
		return nil, err
	}
	return clients, nil
}

func (c Clients) at(n int) Store { return c[n%len(c)] }

// Close closes every client.
func (c Clients) Close() error { return closeAll(c) }

func closeAll[T io.Closer](all []T) (err error) {
	for _, one := range all {
		err = errors.Join(err, one.Close())
	}
	return err
}
