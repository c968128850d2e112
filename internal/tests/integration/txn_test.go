package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heatsink-kv/heatsink/client"
)

func TestCheckoutsSellExactlyTheStock(t *testing.T) {
	_, shop := startShop(t)
	const stock, buyers = 100, 160
	if _, err := shop.Increment(t.Context(), "stock", stock); err != nil {
		t.Fatal(err)
	}
	checkout := func(buyer int) ([]client.Result, error) {
		return shop.Txn().Put(fmt.Sprint("order:", buyer), []byte("1"), client.IfVersion(0)).Increment("stock", -1, client.Min(0)).
			Commit(t.Context(), client.RequestID(fmt.Sprint("buyer", buyer)))
	}
	var sold atomic.Int32
	var buying sync.WaitGroup
	for buyer := range buyers {
		buying.Go(func() {
			first, err := checkout(buyer)
			refusal, _ := errors.AsType[*client.Error](err)
			if err == nil {
				sold.Add(1)
			} else if !errors.Is(err, client.ErrOutOfRange) || refusal.Index != 1 {
				t.Errorf("buyer %d: %v", buyer, err)
			}
			if again, errAgain := checkout(buyer); fmt.Sprint(again, errAgain) != fmt.Sprint(first, err) {
				t.Errorf("buyer %d got %v, %v and then %v, %v", buyer, first, err, again, errAgain)
			}
			if _, errOrder := shop.Get(t.Context(), fmt.Sprint("order:", buyer)); (errOrder == nil) != (err == nil) {
				t.Errorf("buyer %d: the checkout gave %v, and reading the order %v", buyer, err, errOrder)
			}
		})
	}
	buying.Wait()
	if left, err := shop.Get(t.Context(), "stock"); sold.Load() != stock || string(left.Value) != "0" {
		t.Fatalf("sold %d of %d, and %q are left (%v)", sold.Load(), stock, left.Value, err)
	}
}

func TestTransfersKeepTheTotalInEveryReading(t *testing.T) {
	c, shop := startShop(t)
	accounts := []string{"a", "b", "i", "j", "x", "y"}
	var transfers, readings atomic.Int32
	stop := c.Repeat(12, 0, func(ctx context.Context, caller, _ int) error {
		from, to := accounts[rand.IntN(len(accounts))], accounts[rand.IntN(len(accounts))]
		switch {
		case caller < 8:
			transfers.Add(1)
			_, err := shop.Txn().Increment(from, -3).Add(to, 3).Commit(ctx)
			return err
		case caller == 8:
			_, err := shop.Update(ctx, func(u *client.Update) error {
				item, err := u.Read(ctx, from)
				if err != nil && !errors.Is(err, client.ErrNotFound) {
					return err
				}
				balance, _ := strconv.ParseInt(string(item.Value), 10, 64)
				u.Put(from, []byte("0")).Add(to, balance)
				return nil
			})
			return err
		}
		all := shop.Txn()
		for _, account := range accounts {
			all.Get(account)
		}
		results, err := all.Commit(ctx)
		total := 0
		for _, result := range results {
			balance, _ := strconv.Atoi(string(result.Value))
			total += balance
		}
		if readings.Add(1); total != 0 {
			return fmt.Errorf("the accounts add up to %d: %v", total, results)
		}
		return err
	})
	c.Eventually("transfers and readings", func() bool { return transfers.Load() > 200 && readings.Load() > 20 })
	c.Split("shop", "b")
	c.Eventually("more of both after a split", func() bool { return transfers.Load() > 500 && readings.Load() > 50 })
	stop()
	c.Verify()
}

func TestAReadingOfOnePartitionIsOfOneMoment(t *testing.T) {
	c, shop := startShop(t)
	var readings atomic.Int32
	stop := c.Repeat(8, 0, func(ctx context.Context, caller, _ int) error {
		if caller < 4 {
			_, err := shop.Txn().Add("a", 1).Add("b", 1).Commit(ctx)
			return err
		}
		long := shop.Txn().Get("a")
		for i := range 500 { // these leave time for a commit
			long.Get(fmt.Sprint("absent", i))
		}
		results, err := long.Get("b").Commit(ctx)
		if readings.Add(1); err == nil && string(results[0].Value) != string(results[501].Value) {
			return fmt.Errorf("a is %s, but b is %s", results[0].Value, results[501].Value)
		}
		return err
	})
	defer stop()
	c.Eventually("there have been many readings", func() bool { return readings.Load() > 400 })
}
