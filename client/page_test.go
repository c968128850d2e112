package client_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/client"
)

// allPages returns the keys of each page, joined.
func allPages(t *testing.T, tenant client.Tenant, options ...client.ScanOption) (pages []string) {
	t.Helper()
	for token := client.PageToken(""); token != "" || pages == nil; {
		page, err := tenant.ScanPage(t.Context(), token, options...)
		check(t, err)
		var keys []string
		for _, item := range page.Items {
			keys = append(keys, item.Key)
		}
		pages, token = append(pages, strings.Join(keys, " ")), page.Next
	}
	return pages
}

func TestPagesAreFullAndTheLastHasNoToken(t *testing.T) {
	tenant := dial(t).Tenant(freshTenant())
	txn := tenant.Txn()
	for _, key := range []string{"a", "b", "b\x00", "b1", "b\xff", "c"} {
		txn.Put(key, nil)
	}
	check(t, errorOf(txn.Commit(t.Context())))
	b, two, reverse := client.Prefix("b"), client.Limit(2), client.Reverse()
	for _, test := range []struct {
		options []client.ScanOption
		want    []string
	}{
		{nil, []string{"a b b\x00 b1 b\xff c"}},
		{[]client.ScanOption{two}, []string{"a b", "b\x00 b1", "b\xff c"}},
		{[]client.ScanOption{b, two, reverse}, []string{"b\xff b1", "b\x00 b"}},
		{[]client.ScanOption{client.Limit(5), reverse}, []string{"c b\xff b1 b\x00 b", "a"}},
		{[]client.ScanOption{client.Prefix("none"), client.Limit(10_000)}, []string{""}},
	} {
		if got := allPages(t, tenant, test.options...); !slices.Equal(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
	wantKind(t, errorOf(tenant.ScanPage(t.Context(), "", client.Limit(10_001))), client.ErrInvalid)
}

func TestAPageOfLargeValuesEndsEarly(t *testing.T) {
	tenant := dial(t).Tenant(freshTenant())
	for i := range 17 {
		check(t, errorOf(tenant.Put(t.Context(), fmt.Sprintf("%02d", i), make([]byte, 1<<20))))
	}
	if pages := allPages(t, tenant); len(pages) != 2 || pages[1] != "16" {
		t.Errorf("got %q, want 16 keys and then one", pages)
	}
}

func TestAPageTokenFitsOnlyItsOwnScan(t *testing.T) {
	ctx, name := t.Context(), freshTenant()
	tenant, feed, reverse := dial(t).Tenant(name), client.Prefix("feed/7/"), client.Reverse()
	check(t, errorOf(tenant.Txn().Put("feed/7/1", nil).Put("feed/7/2", nil).Put("feed/8/1", nil).Commit(ctx)))
	first, err := tenant.ScanPage(ctx, "", feed, reverse, client.Limit(1))
	check(t, err)
	token := first.Next

	wantKind(t, errorOf(tenant.ScanPage(ctx, token, feed)), client.ErrInvalid)
	wantKind(t, errorOf(tenant.ScanPage(ctx, token, client.Prefix("feed/"), reverse)), client.ErrInvalid)
	wantKind(t, errorOf(tenant.ScanPage(ctx, token, client.Prefix("feed/8/"), reverse)), client.ErrInvalid)
	wantKind(t, errorOf(dial(t).Tenant(freshTenant()).ScanPage(ctx, token, feed, reverse)), client.ErrInvalid)
	for i := 1; i < len(token); i++ {
		for _, damaged := range []client.PageToken{token[:i], token[i:], token[:i] + "A" + token[i:], token[:i] + "%"} {
			wantRefusal(t, errorOf(tenant.ScanPage(ctx, damaged, feed, reverse)), client.ErrInvalid, -1, "damaged")
		}
	}

	// The token outlives its client and its key, and the page may have another size.
	check(t, errorOf(tenant.Delete(ctx, "feed/7/2")))
	if page, err := dial(t).Tenant(name).ScanPage(ctx, token, feed, reverse, client.KeysOnly()); err != nil || len(page.Items) != 1 || page.Items[0].Key != "feed/7/1" {
		t.Errorf("the second page is %+v, %v", page, err)
	}
}
