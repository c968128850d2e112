package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
)

// countUnderLock has callers read and then write a counter, which loses a count unless the lock excludes the others.
func countUnderLock(ctx context.Context, urls []string) {
	const callersEach, rounds = 2, 5
	mutexAt := func(url string) *redsync.Mutex {
		return redsync.New(goredis.NewPool(connect(url))).NewMutex("lock",
			redsync.WithExpiry(time.Hour), redsync.WithTries(10000), redsync.WithRetryDelay(20*time.Millisecond))
	}
	holder, other := mutexAt(urls[0]), mutexAt(urls[len(urls)-1])
	check(holder.LockContext(ctx))
	err := other.TryLockContext(ctx)
	expect(errors.Is(err, redsync.ErrFailed) || errors.As(err, new(*redsync.ErrTaken)), "taking a held lock gave %v", err)
	released, _ := other.UnlockContext(ctx)
	expect(!released, "a caller released another's lock")
	extended, err := holder.ExtendContext(ctx)
	expect(extended, "the lock was not extended: %v", err)
	gives(connect(urls[0]).Set(ctx, "count", 0, 0), "OK")
	unlock(ctx, holder)

	var callers sync.WaitGroup
	for i := range callersEach * len(urls) {
		callers.Go(func() {
			r, mutex := connect(urls[i%len(urls)]), mutexAt(urls[i%len(urls)])
			for range rounds {
				check(mutex.LockContext(ctx))
				count, err := r.Get(ctx, "count").Int()
				check(err)
				gives(r.Set(ctx, "count", count+1, 0), "OK")
				unlock(ctx, mutex)
			}
		})
	}
	callers.Wait()
	gives(connect(urls[0]).Get(ctx, "count"), strconv.Itoa(callersEach*len(urls)*rounds))
}

func unlock(ctx context.Context, mutex *redsync.Mutex) {
	released, err := mutex.UnlockContext(ctx)
	expect(released, "the lock was not released: %v", err)
}
