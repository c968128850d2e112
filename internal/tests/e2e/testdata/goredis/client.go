package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

func useClient(ctx context.Context, r *redis.Client) {
	useStrings(ctx, r)
	useExpiry(ctx, r)
	useTransactions(ctx, r)
	useScripts(ctx, r)
	usePipelineAndScan(ctx, r)
	gives(r.FlushDB(ctx), "OK")
	gives(r.DBSize(ctx), 0)
	gives(r.Set(ctx, "done", "yes", 0), "OK")
	check(r.Close())
}

func useStrings(ctx context.Context, r *redis.Client) {
	gives(r.Set(ctx, "bytes", "\x00\xff\r\n", 0), "OK")
	gives(r.Get(ctx, "bytes"), "\x00\xff\r\n")
	gives(r.SetNX(ctx, "bytes", "other", time.Hour), false)
	gives(r.MSet(ctx, "apple", 10, "zebra", 0), "OK")
	gives(r.MGet(ctx, "apple", "absent", "zebra"), []any{"10", nil, "0"})
	gives(r.IncrByFloat(ctx, "price", 1.5), 1.5)
	err := r.Get(ctx, "absent").Err()
	expect(errors.Is(err, redis.Nil), "an absent key gave %v", err)
	err = r.Incr(ctx, "bytes").Err()
	expect(redis.HasErrorPrefix(err, "value is not an integer"), "incrementing text gave %v", err)
}

func useExpiry(ctx context.Context, r *redis.Client) {
	gives(r.Set(ctx, "session", "a", time.Hour), "OK")
	gives(r.Set(ctx, "session", "b", redis.KeepTTL), "OK")
	left := r.TTL(ctx, "session").Val()
	expect(left > time.Hour-patience && left <= time.Hour, "an hour became %s", left)
	gives(r.Persist(ctx, "session"), true)
	gives(r.TTL(ctx, "session"), -1)
	gives(r.PExpire(ctx, "session", time.Millisecond), true)
	for r.Exists(ctx, "session").Val() == 1 {
		time.Sleep(time.Millisecond)
	}
	gives(r.TTL(ctx, "session"), -2)
}

func useTransactions(ctx context.Context, r *redis.Client) {
	transfer := func(meanwhile func()) error {
		return r.Watch(ctx, func(tx *redis.Tx) error {
			balance, err := tx.Get(ctx, "apple").Int()
			check(err)
			meanwhile()
			_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.Set(ctx, "apple", balance-3, 0)
				p.IncrBy(ctx, "zebra", 3)
				return nil
			})
			return err
		}, "apple", "zebra")
	}
	err := transfer(func() { gives(r.Incr(ctx, "apple"), 11) })
	expect(errors.Is(err, redis.TxFailedErr), "a transaction whose watched key changed gave %v", err)
	check(transfer(func() {}))
	gives(r.MGet(ctx, "apple", "zebra"), []any{"8", "3"})
}

func useScripts(ctx context.Context, r *redis.Client) {
	move := redis.NewScript(`return {redis.call('decrby', KEYS[1], ARGV[1]), redis.call('incrby', KEYS[2], ARGV[1])}`)
	keys := []string{"apple", "zebra"}
	gives[any](move.Run(ctx, r, keys, 2), []any{int64(6), int64(5)}) // by EVAL, after NOSCRIPT
	gives(move.Load(ctx, r), move.Hash())
	gives[any](move.EvalSha(ctx, r, keys, 1), []any{int64(5), int64(6)})
}

func usePipelineAndScan(ctx context.Context, r *redis.Client) {
	var written, found []string
	var counts []*redis.IntCmd
	_, err := r.Pipelined(ctx, func(p redis.Pipeliner) error {
		for i := range 100 {
			written = append(written, fmt.Sprintf("page:%03d", i))
			p.Set(ctx, written[i], i, time.Hour)
			counts = append(counts, p.Incr(ctx, "count"))
		}
		return nil
	})
	check(err)
	for i, count := range counts {
		gives(count, int64(i+1))
	}
	keys := r.Scan(ctx, 0, "page:*", 30).Iterator()
	for keys.Next(ctx) {
		found = append(found, keys.Val())
	}
	check(keys.Err())
	slices.Sort(found)
	expect(slices.Equal(found, written), "the scan found %q", found)
}
