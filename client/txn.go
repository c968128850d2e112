package client

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Txn is a list of calls that take effect together or not at all, at one moment. They run in order, and
// each sees the effects of those before it. A transaction has at most 1,000 calls and 3 MiB.
//
// The calls take the options of the [Tenant] methods of the same names, apart from [RequestID] and
// [MaxStaleness]. Each returns the transaction, so that calls can be chained. A Txn is not safe for
// concurrent use.
type Txn struct {
	tenant Tenant
	calls  []*peerpb.Op
	// invalid is the first mistake in a call, which Commit reports.
	invalid error
}

// Txn begins an empty transaction. Nothing is sent before [Txn.Commit].
func (t Tenant) Txn() *Txn { return &Txn{tenant: t} }

func add[O option](x *Txn, key string, call *peerpb.Op, options []O) *Txn {
	call.Key = []byte(key)
	x.refuse(applyOptions(call, options))
	x.calls = append(x.calls, call)
	return x
}

// refuse notes an error, if it is not nil, in the call that is about to be added.
func (x *Txn) refuse(err error) {
	if err != nil && x.invalid == nil {
		x.invalid = &operation.CallError{Index: len(x.calls), Err: err}
	}
}

// Get reads a key. An absent one does not fail the transaction.
func (x *Txn) Get(key string) *Txn {
	return add[GetOption](x, key, &peerpb.Op{Kind: pb.Kind_KIND_GET}, nil)
}

// Check fails the transaction unless a key is at a version; 0 means that it must be absent.
func (x *Txn) Check(key string, version Version) *Txn {
	return add(x, key, &peerpb.Op{Kind: pb.Kind_KIND_CHECK}, []VersionOption{IfVersion(version)})
}

// Put writes a key.
func (x *Txn) Put(key string, value []byte, options ...PutOption) *Txn {
	return add(x, key, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Value: bytes.Clone(value)}, options)
}

// Delete removes a key.
func (x *Txn) Delete(key string, options ...DeleteOption) *Txn {
	return add(x, key, &peerpb.Op{Kind: pb.Kind_KIND_DELETE}, options)
}

// Expire makes a key expire after a time above zero.
func (x *Txn) Expire(key string, ttl time.Duration) *Txn {
	x.refuse(operation.CheckTTL(ttl))
	return add[ExpireOption](x, key, &peerpb.Op{Kind: pb.Kind_KIND_EXPIRE, Ttl: int64(ttl)}, nil)
}

// Persist clears a key's expiry.
func (x *Txn) Persist(key string) *Txn {
	return add[ExpireOption](x, key, &peerpb.Op{Kind: pb.Kind_KIND_EXPIRE}, nil)
}

// Increment changes a counter. With [Min] or [Max], passing the bound fails the transaction.
func (x *Txn) Increment(key string, delta int64, options ...IncrementOption) *Txn {
	return add(x, key, &peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Delta: delta}, options)
}

// Add changes a counter without reporting its value.
func (x *Txn) Add(key string, delta int64, options ...AddOption) *Txn {
	return add(x, key, &peerpb.Op{Kind: pb.Kind_KIND_ADD, Delta: delta}, options)
}

// Result is what one call of a transaction gave.
type Result struct {
	// Item has the key. It also has the version and the expiry after any call but a Delete or an Add, and
	// the value after a Get.
	Item
	// Found says whether the key exists after the call or, for a Delete, whether it did before.
	Found bool
	// Number is a counter's new value, after an Increment.
	Number int64
}

// Commit runs the transaction, and returns a result for each call in order. If a call's condition fails,
// nothing is applied. The error is then the one that the call would give alone, and its [Error.Index]
// says which call it was.
//
// The transaction is applied at most once, however often the client retries it. After
// [ErrUnknownOutcome], it is safe to commit it again if it had a [RequestID].
func (x *Txn) Commit(ctx context.Context, options ...TxnOption) ([]Result, error) {
	op := operation.NewTxn(x.tenant.name, slices.Clip(x.calls))
	if err := cmp.Or(x.invalid, applyOptions(op, options), checkTxnSize(op)); err != nil {
		return nil, invalid(err)
	}
	result, err := x.tenant.send(ctx, op)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(x.calls))
	for i, one := range result.Results {
		if key := string(x.calls[i].Key); x.calls[i].Kind == pb.Kind_KIND_ADD {
			results[i] = Result{Item: Item{Key: key}, Found: true}
		} else {
			item, _ := itemOf(key, one)
			results[i] = Result{Item: item, Found: one.Found, Number: one.Number}
		}
	}
	return results, nil
}

func checkTxnSize(op *peerpb.Op) error {
	// The router adds the hottest key, the number and the deadline.
	const numberBytes = 256
	longestKey := 0
	for _, call := range op.Calls {
		longestKey = max(longestKey, len(call.Key))
	}
	if size := op.SizeVT() + longestKey + numberBytes; size > operation.MaxMessageBytes {
		return fmt.Errorf("the transaction is %d bytes; the limit is %d (3 MiB)", size, operation.MaxMessageBytes)
	}
	return operation.CheckTxnCalls(len(op.Calls), operation.MaxBatchCalls)
}
