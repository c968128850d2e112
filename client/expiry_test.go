package client_test

import (
	"errors"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
)

func TestEveryWayOfEditingAKeyCanKeepItsExpiry(t *testing.T) {
	ctx, shop, end := t.Context(), dial(t).Tenant(freshTenant()), time.Now().Add(time.Hour)
	wantCart := func(value string) {
		t.Helper()
		if item, err := shop.Get(ctx, "cart"); err != nil || string(item.Value) != value || !item.ExpireTime.Equal(end) {
			t.Fatalf("the cart is %+v, %v; want %q until %s", item, err, value, end)
		}
	}
	written, err := shop.Put(ctx, "cart", []byte("a"), client.ExpireAt(end))
	check(t, err)
	check(t, errorOf(shop.Put(ctx, "cart", []byte("b"), client.IfVersion(written), client.KeepTTL())))
	wantCart("b")
	check(t, errorOf(shop.Update(ctx, func(u *client.Update) error {
		cart, err := u.Read(ctx, "cart")
		u.Put("cart", append(cart.Value, 'c'), client.KeepTTL())
		return err
	})))
	wantCart("bc")

	keep, at, ttl := client.KeepTTL(), client.ExpireAt(end), client.TTL(time.Hour)
	for _, options := range [][]client.PutOption{{keep, at}, {at, keep}, {keep, ttl}, {ttl, keep}, {at, ttl}} {
		wantRefusal(t, errorOf(shop.Put(ctx, "cart", nil, options...)), client.ErrInvalid, -1, "only one of")
		wantRefusal(t, errorOf(shop.Txn().Get("k").Put("cart", nil, options...).Commit(ctx)), client.ErrInvalid, 1, "only one of")
	}
	wantCart("bc")
}

func TestACallSeesTheExpiryThatItsTransactionGave(t *testing.T) {
	ctx, shop, end := t.Context(), dial(t).Tenant(freshTenant()), time.Now().Add(time.Hour)
	check(t, errorOf(shop.Put(ctx, "gone", []byte("old"))))
	past := client.ExpireAt(time.Now().Add(-time.Hour))
	results, err := shop.Txn().
		Put("kept", nil, client.ExpireAt(end)).Put("kept", nil, client.KeepTTL()).
		Put("gone", nil, past).Get("gone").
		Put("anew", nil, past).Put("anew", nil, client.KeepTTL(), client.IfVersion(0)).
		Commit(ctx)
	check(t, err)
	if !results[1].ExpireTime.Equal(end) || results[3].Found || !results[5].ExpireTime.IsZero() {
		t.Errorf("got %+v", results)
	}
	wantKind(t, errorOf(shop.Get(ctx, "gone")), client.ErrNotFound)
	check(t, errorOf(shop.Get(ctx, "anew")))
}

func TestOnlyKeepTTLWaitsForActiveVersion2(t *testing.T) {
	t.Parallel()
	shop := testcluster.Start(t, 1, testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Build = version.Build{Version: "old", Oldest: version.First, Newest: version.First}
	})).Client().Tenant("shop")
	check(t, errorOf(shop.Put(t.Context(), "cart", nil, client.ExpireAt(time.Now().Add(time.Hour)), client.IfVersion(0))))
	wantRefusal(t, errorOf(shop.Put(t.Context(), "new", nil, client.KeepTTL())), client.ErrUnavailable, -1, "need active version 2")
	if _, err := shop.Get(t.Context(), "new"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("reading the refused key gives %v", err)
	}
}
