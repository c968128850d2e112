package client_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/client"
)

var errSoldOut = errors.New("sold out")

// checkout records an order and takes its unit of stock, or does neither. After any error
// but errSoldOut, it is safe to call it again with the same order id, from any process.
func checkout(ctx context.Context, shop client.Tenant, orderID, item string) error {
	_, err := shop.Txn().
		Put("order/"+orderID, []byte(item), client.IfVersion(0)).
		Increment("stock/"+item, -1, client.Min(0)).
		Commit(ctx, client.RequestID(orderID))
	switch {
	case errors.Is(err, client.ErrOutOfRange):
		return errSoldOut
	case errors.Is(err, client.ErrVersionMismatch):
		return nil // the order was placed so long ago that its request id is forgotten
	}
	return err
}

// A checkout is one transaction, so there is exactly one order for each unit that is sold.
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
