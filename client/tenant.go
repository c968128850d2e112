package client

import (
	"bytes"
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Tenant is a cheap handle on one tenant's keys. A key is 1 to 4,096 bytes of any kind, and
// a value at most 1 MiB.
type Tenant struct {
	router *route.Router
	hook   *callHook // nil without WithCallHook
	name   string
}

// Version rises with every write of a key's value, and never repeats. A change of expiry
// alone leaves it as it is.
type Version uint64

// Item is a key as it was read.
type Item struct {
	Key     string
	Value   []byte
	Version Version
	// ExpireTime is zero for a key that does not expire.
	ExpireTime time.Time
	// Age is above zero if the item came from a cache, and the most by which it may lag.
	Age time.Duration
}

func do[O option](ctx context.Context, t Tenant, key string, op *peerpb.Op, options []O) (*pb.Result, error) {
	op.Key = []byte(key)
	if err := applyOptions(op, options); err != nil {
		return nil, invalid(err)
	}
	return t.send(ctx, op)
}

func applyOptions[O option](op *peerpb.Op, options []O) error {
	for _, o := range options {
		if any(o) == nil {
			continue
		}
		expireTime := op.ExpireTime
		if err := o.apply(op); err != nil {
			return err
		}
		if err := checkOneExpiry(expireTime, op.ExpireTime); err != nil {
			return err
		}
	}
	return nil
}

func (t Tenant) send(ctx context.Context, op *peerpb.Op) (*pb.Result, error) {
	op.Tenant = t.name
	if err := operation.CheckOp(op); err != nil {
		return nil, invalid(err)
	}
	var result *pb.Result
	if t.hook == nil {
		result = t.router.Do(ctx, op)
	} else {
		t.hook.observe(ctx, op.Kind, t.name, func(ctx context.Context) error {
			if result = t.router.Do(ctx, op); op.Kind == pb.Kind_KIND_GET && result.Code == pb.Code_CODE_OK && !result.Found {
				return ErrNotFound
			}
			return errorOf(ctx, result)
		})
	}
	if err := errorOf(ctx, result); err != nil {
		return nil, err
	}
	return result, nil
}

// Get reads a key. If it is absent the error is [ErrNotFound], and the item has only its key
// and age.
func (t Tenant) Get(ctx context.Context, key string, options ...GetOption) (Item, error) {
	result, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_GET}, options)
	if err != nil {
		return Item{}, err
	}
	return itemOf(key, result)
}

func itemOf(key string, result *pb.Result) (Item, error) {
	item := Item{Key: key, Value: bytes.Clone(result.Value), Version: Version(result.Version), ExpireTime: timeOf(result.ExpireTime), Age: time.Duration(result.Age)}
	if !result.Found {
		return item, ErrNotFound
	}
	return item, nil
}

// Put writes a key and returns its new version. It clears any expiry, unless it is given one of [TTL],
// [ExpireAt] and [KeepTTL].
func (t Tenant) Put(ctx context.Context, key string, value []byte, options ...PutOption) (Version, error) {
	// The value is copied because the write may still be queued when a cancelled call returns.
	result, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Value: bytes.Clone(value)}, options)
	return Version(result.GetVersion()), err
}

// Append puts a value under the prefix plus a new UUIDv7, and returns that key, also with
// [ErrUnknownOutcome]. Keys sort by the time of their making, so with a reverse scan the prefix is a feed.
//
// That is not the order of commit: an entry can appear behind one that a reader has already seen. So a reader
// that scans on from its last key misses entries. Follow a feed with [Tenant.Watch], as the example does.
func (t Tenant) Append(ctx context.Context, prefix string, value []byte, options ...AppendOption) (string, error) {
	key := prefix + uuid.Must(uuid.NewV7()).String() // crypto/rand never fails
	_, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Value: bytes.Clone(value)}, options)
	return key, err
}

// Delete removes a key, and reports whether it was there.
func (t Tenant) Delete(ctx context.Context, key string, options ...DeleteOption) (bool, error) {
	result, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_DELETE}, options)
	return result.GetFound(), err
}

// Expire makes a key expire after a time above zero, and reports whether it is there.
func (t Tenant) Expire(ctx context.Context, key string, ttl time.Duration, options ...ExpireOption) (bool, error) {
	if err := operation.CheckTTL(ttl); err != nil {
		return false, invalid(err)
	}
	result, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_EXPIRE, Ttl: int64(ttl)}, options)
	return result.GetFound(), err
}

// Persist clears a key's expiry, and reports whether it is there.
func (t Tenant) Persist(ctx context.Context, key string, options ...ExpireOption) (bool, error) {
	result, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_EXPIRE}, options)
	return result.GetFound(), err
}

// Increment changes a counter and returns its exact new value. A counter is a value that
// reads as a decimal int64, and an absent key counts as 0.
func (t Tenant) Increment(ctx context.Context, key string, delta int64, options ...IncrementOption) (int64, error) {
	result, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Delta: delta}, options)
	return result.GetNumber(), err
}

// Add changes a counter without reporting its value, which lets a busy one be spread over nodes.
func (t Tenant) Add(ctx context.Context, key string, delta int64, options ...AddOption) error {
	_, err := do(ctx, t, key, &peerpb.Op{Kind: pb.Kind_KIND_ADD, Delta: delta}, options)
	return err
}
