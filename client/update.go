package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// Without a deadline, Update gives up after updateTimeout.
	updateTimeout  = 30 * time.Second
	longestBackoff = 100 * time.Millisecond
)

// Update is one run of a function that reads and then writes.
type Update struct {
	// Txn takes the writes. They are sent once the function has returned.
	*Txn
	// checks has one for each key that was read, and read has what was found.
	checks []*peerpb.Op
	read   map[string]*pb.Result
}

// Read returns a key as [Tenant.Get] does, and makes the update depend on it. It does not see the update's
// own writes. A key that is read again gives the same item.
func (u *Update) Read(ctx context.Context, key string) (Item, error) {
	result := u.read[key]
	if result == nil {
		var err error
		if result, err = do(ctx, u.tenant, key, &peerpb.Op{Kind: pb.Kind_KIND_GET}, []GetOption{MaxStaleness(0)}); err != nil {
			return Item{}, err
		}
		result = &pb.Result{Found: result.Found, Value: bytes.Clone(result.Value), Version: result.Version, ExpireTime: result.ExpireTime}
		u.read[key] = result
		u.checks = append(u.checks, &peerpb.Op{Kind: pb.Kind_KIND_CHECK, Key: []byte(key), IfVersion: &result.Version, IfExpireTime: &result.ExpireTime})
	}
	return itemOf(key, result)
}

// Update runs a function that reads keys with [Update.Read] and then adds writes, and commits those only
// if nothing that it read has changed. Otherwise it runs the function again, until the context ends or for
// 30 seconds if that has no deadline. So the function should have no other effects.
//
// If the function returns an error, nothing is written. Update returns that error once it has checked that
// what the function read was all true at one moment. Otherwise it returns the results of the calls that
// the function added. Reads and calls count together towards a transaction's limits.
//
// A put clears its key's expiry here as anywhere, so give it [KeepTTL] to edit a key that expires.
//
// Many updates of one key take turns, and most runs are wasted. A hot counter is better served by
// [Txn.Increment], which never conflicts.
func (t Tenant) Update(ctx context.Context, run func(*Update) error) ([]Result, error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, updateTimeout)
		defer cancel()
	}
	for tries := 0; ; tries++ {
		u := &Update{Txn: t.Txn(), read: map[string]*pb.Result{}}
		results, outdated, err := u.finish(ctx, run(u))
		if !outdated {
			return results, err
		}
		if !syncx.Sleep(ctx, rand.N(min(time.Millisecond<<min(tries, 10), longestBackoff))) {
			return nil, &Error{Index: -1, kind: ErrUnavailable, cause: ctx.Err(), message: "the keys that the update read kept changing"}
		}
	}
}

// finish commits the writes of a run or, if the run failed, only checks its reads.
func (u *Update) finish(ctx context.Context, failed error) (results []Result, outdated bool, err error) {
	whole := &Txn{tenant: u.tenant, calls: u.checks}
	switch {
	case failed == nil && u.invalid != nil:
		return nil, false, invalid(u.invalid)
	case failed == nil && len(u.calls) > 0:
		whole.calls = append(whole.calls, u.calls...)
	case len(u.checks) < 2: // one read is of one moment
		return nil, false, failed
	}
	results, err = whole.Commit(ctx)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Index >= 0 {
		if refusal.Index < len(u.checks) && errors.Is(err, ErrVersionMismatch) {
			return nil, true, nil
		}
		refusal.Index = max(refusal.Index-len(u.checks), -1)
	}
	if err != nil || failed != nil {
		return nil, false, cmp.Or(err, failed)
	}
	return results[len(u.checks):], false, nil
}
