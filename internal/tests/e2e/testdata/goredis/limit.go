package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
)

// limit refills too slowly to matter.
var limit = redis_rate.Limit{Rate: 1000, Burst: 1000, Period: 1000 * time.Hour}

// useUpLimit has each caller ask until it is denied, and go to the next server after an error. It prints how many
// calls were admitted, and how many failed.
//
// So that a server can be killed midway, it prints "begun" after 300 admissions, and waits at 700 until its input ends.
func useUpLimit(ctx context.Context, key string, urls []string) {
	const callersEach, begunAt, waitAt = 8, 300, 700
	var limiters []*redis_rate.Limiter
	for _, url := range urls {
		limiters = append(limiters, redis_rate.NewLimiter(connect(url)))
	}
	awaitEndOfInput := sync.OnceFunc(func() { _, _ = io.Copy(io.Discard, os.Stdin) })
	var admitted, failed atomic.Int64
	var callers sync.WaitGroup
	for server := range callersEach * len(urls) {
		callers.Go(func() {
			for admitted.Load() <= int64(limit.Burst) {
				check(ctx.Err())
				result, err := limiters[server%len(urls)].Allow(ctx, key, limit)
				if err != nil {
					log.Print(err)
					failed.Add(1)
					server++
					continue
				}
				if result.Allowed == 0 {
					expect(result.RetryAfter > 0, "a denied call may be repeated after %s", result.RetryAfter)
					return
				}
				if count := admitted.Add(1); count == begunAt {
					fmt.Println("begun")
				} else if count >= waitAt {
					awaitEndOfInput()
				}
			}
		})
	}
	callers.Wait()
	fmt.Println(admitted.Load(), failed.Load())
}
