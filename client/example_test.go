package client_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

func Example() {
	ctx := context.Background()
	c, err := client.Dial(ctx, endpoints) // such as []string{"127.0.0.1:7400"}
	if err != nil {
		panic(err)
	}
	defer c.Close()
	shop := c.Tenant("shop")

	if _, err := shop.Put(ctx, "melon", []byte("ripe"), client.TTL(time.Hour)); err != nil {
		panic(err)
	}
	item, err := shop.Get(ctx, "melon")
	fmt.Println(string(item.Value), err)

	_, err = shop.Get(ctx, "durian")
	fmt.Println(errors.Is(err, client.ErrNotFound))
	// Output:
	// ripe <nil>
	// true
}

// Stock is never oversold, however many buy at once.
func ExampleTenant_Increment() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	shop := c.Tenant("shop")

	if _, err := shop.Put(ctx, "stock/7", []byte("2")); err != nil {
		panic(err)
	}
	for range 3 {
		switch left, err := shop.Increment(ctx, "stock/7", -1, client.Min(0)); {
		case errors.Is(err, client.ErrOutOfRange):
			fmt.Println("sold out")
		case err != nil:
			panic(err)
		default:
			fmt.Println(left, "left")
		}
	}
	// Output:
	// 1 left
	// 0 left
	// sold out
}

// The latest two posts of a feed.
func ExampleTenant_Scan() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	social := c.Tenant("social")

	for _, key := range []string{"feed/7/001", "feed/7/002", "feed/7/003", "feed/8/001"} {
		if _, err := social.Put(ctx, key, []byte("a post")); err != nil {
			panic(err)
		}
	}
	for item, err := range social.Scan(ctx, client.Prefix("feed/7/"), client.Reverse(), client.Limit(2)) {
		if err != nil {
			panic(err)
		}
		fmt.Println(item.Key)
	}
	// Output:
	// feed/7/003
	// feed/7/002
}

// Of two who edit what they have read, the second is refused.
func ExampleIfVersion() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	wiki := c.Tenant("wiki")

	read, err := wiki.Put(ctx, "home", []byte("draft"))
	if err != nil {
		panic(err)
	}
	for _, edit := range []string{"first edit", "second edit"} {
		_, err := wiki.Put(ctx, "home", []byte(edit), client.IfVersion(read))
		fmt.Println(edit, "refused:", errors.Is(err, client.ErrVersionMismatch))
	}
	// Output:
	// first edit refused: false
	// second edit refused: true
}

// A message that is delivered twice is counted once.
func ExampleRequestID() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	billing := c.Tenant("billing")

	for range 2 {
		fmt.Println(billing.Increment(ctx, "balance/7", 30, client.RequestID("payment-1041")))
	}
	// Output:
	// 30 <nil>
	// 30 <nil>
}

// If the key is hot it is answered from memory, but never with what this client has overwritten.
func ExampleMaxStaleness() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	news := c.Tenant("news")

	if _, err := news.Put(ctx, "headline", []byte("Melons are ripe")); err != nil {
		panic(err)
	}
	item, err := news.Get(ctx, "headline", client.MaxStaleness(time.Second))
	fmt.Println(string(item.Value), err)
	// Output: Melons are ripe <nil>
}
