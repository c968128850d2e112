package client_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/client"
)

var errSoldOut = errors.New("sold out")

// checkout takes one unit of stock and then records the order. After any error but
// errSoldOut, call it again with the same order id, from any process.
func checkout(ctx context.Context, shop client.Tenant, orderID, item string) error {
	order := "order/" + orderID
	if _, err := shop.Get(ctx, order); !errors.Is(err, client.ErrNotFound) {
		return err // nil if an earlier attempt got all the way
	}
	// Within ten minutes of the last attempt, a repeat gets the first answer and takes nothing more.
	_, err := shop.Increment(ctx, "stock/"+item, -1, client.Min(0), client.RequestID(orderID))
	if errors.Is(err, client.ErrOutOfRange) {
		return errSoldOut
	}
	if err != nil {
		return err
	}
	_, err = shop.Put(ctx, order, []byte(item), client.IfVersion(0))
	if errors.Is(err, client.ErrVersionMismatch) {
		return nil // another attempt at this order was quicker
	}
	return err
}

// A checkout needs no transaction. Stock comes first, so no order is ever without its
// unit. One that fails between the two writes, and is not retried within ten minutes,
// leaves a unit unsold.
func Example_checkout() {
	ctx := context.Background()
	c, stop := dialExampleNode(ctx)
	defer stop()

	shop := c.Tenant("shop")
	if _, err := shop.Put(ctx, "stock/lamp", []byte("2")); err != nil {
		panic(err)
	}
	for _, orderID := range []string{"1001", "1001", "1002", "1003"} {
		fmt.Println(orderID, checkout(ctx, shop, orderID, "lamp"))
	}
	// Output:
	// 1001 <nil>
	// 1001 <nil>
	// 1002 <nil>
	// 1003 sold out
}
