package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/heatsink-kv/heatsink/client"
)

// A transfer changes both accounts or neither, and a reading sees both at one moment.
func ExampleTenant_Txn() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	bank := c.Tenant("bank")

	if _, err := bank.Txn().Put("ann", []byte("100")).Put("bob", []byte("0")).Commit(ctx); err != nil {
		panic(err)
	}
	for range 2 {
		results, err := bank.Txn().Add("bob", 70).Increment("ann", -70, client.Min(0)).Commit(ctx)
		if refusal, ok := errors.AsType[*client.Error](err); ok && errors.Is(err, client.ErrOutOfRange) {
			fmt.Println("call", refusal.Index, "failed: ann has only", refusal.Value)
		} else if err != nil {
			panic(err)
		} else {
			fmt.Println("ann has", results[1].Number, "left")
		}
	}
	both, err := bank.Txn().Get("ann").Get("bob").Commit(ctx)
	if err != nil {
		panic(err)
	}
	fmt.Println(string(both[0].Value), string(both[1].Value))
	// Output:
	// ann has 30 left
	// call 1 failed: ann has only 30
	// 30 70
}

// What is written depends on what is read, so the function runs again if that has changed.
func ExampleTenant_Update() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	shop := c.Tenant("shop")

	if _, err := shop.Put(ctx, "basket/7", []byte("lamp desk")); err != nil {
		panic(err)
	}
	results, err := shop.Update(ctx, func(u *client.Update) error {
		basket, err := u.Read(ctx, "basket/7")
		if err != nil {
			return err
		}
		for item := range strings.FieldsSeq(string(basket.Value)) {
			u.Put("saved/7/"+item, nil)
		}
		u.Delete("basket/7")
		return nil
	})
	if err != nil {
		panic(err)
	}
	for _, result := range results {
		fmt.Println(result.Key)
	}
	// Output:
	// saved/7/lamp
	// saved/7/desk
	// basket/7
}
