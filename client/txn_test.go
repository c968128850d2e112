package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

func wantRefusal(t *testing.T, err, kind error, index int, mention string) {
	t.Helper()
	refusal, ok := errors.AsType[*client.Error](err)
	if !ok || !errors.Is(err, kind) || refusal.Index != index || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %#v (%v); want %v at index %d, with %q", refusal, err, kind, index, mention)
	}
}

func TestARefusedTxnNamesItsCallAndAppliesNothing(t *testing.T) {
	ctx, kv, large := t.Context(), dial(t).Tenant(freshTenant()), make([]byte, 1<<20)
	check(t, errorOf(kv.Txn().Put("word", []byte("melon")).Put("large", large).Commit(ctx)))
	begin := func() *client.Txn { return kv.Txn().Put("trace", nil) }
	gets := func(n int) *client.Txn {
		txn := begin()
		for i := range n {
			txn.Get(fmt.Sprint(i))
		}
		return txn
	}
	for name, test := range map[string]struct {
		txn     *client.Txn
		kind    error
		index   int
		mention string
	}{
		"a check":           {begin().Check("word", 0), client.ErrVersionMismatch, 1, "exists"},
		"its own write":     {begin().Get("word").Delete("trace", client.IfVersion(0)), client.ErrVersionMismatch, 2, "exists"},
		"the first of two":  {begin().Increment("n", 2, client.Max(1)).Add("word", 1), client.ErrOutOfRange, 1, "max"},
		"no number":         {begin().Add("word", 1), client.ErrNotANumber, 1, ""},
		"a request id":      {begin().Put("k", nil, client.RequestID("own")), client.ErrInvalid, 1, "request_id"},
		"a bad option":      {begin().Get("k").Put("k", nil, client.TTL(-1)), client.ErrInvalid, 2, "ttl"},
		"no expiry":         {begin().Expire("k", 0), client.ErrInvalid, 1, "ttl"},
		"an empty key":      {begin().Get(""), client.ErrInvalid, 1, "key"},
		"too large a value": {begin().Put("k", make([]byte, 1<<20+1)), client.ErrInvalid, 1, "1 MiB"},
		"too much read":     {begin().Get("large").Get("large").Get("large"), client.ErrInvalid, 3, "limit"},
		"too much written":  {begin().Put("a", large).Put("b", large).Put("c", large), client.ErrInvalid, -1, "3 MiB"},
		"too many calls":    {gets(1000), client.ErrInvalid, -1, "1001 calls"},
		"no calls":          {kv.Txn(), client.ErrInvalid, -1, "must have calls"},
	} {
		t.Run(name, func(t *testing.T) {
			wantRefusal(t, errorOf(test.txn.Commit(ctx)), test.kind, test.index, test.mention)
			if _, err := kv.Get(ctx, "trace"); !errors.Is(err, client.ErrNotFound) {
				t.Errorf("reading its first write gives %v", err)
			}
		})
	}
	wantRefusal(t, errorOf(kv.Increment(ctx, "word", 1)), client.ErrNotANumber, -1, "")
	if results, err := gets(999).Commit(ctx, client.RequestID("most")); err != nil || len(results) != 1000 {
		t.Errorf("1,000 calls gave %d results, %v", len(results), err)
	}
	wantRefusal(t, errorOf(gets(1).Commit(ctx, client.RequestID("most"))), client.ErrInvalid, -1, "request_id")
}

func TestUpdateReturnsOnlyAnErrorThatConsistentReadsGave(t *testing.T) {
	ctx, kv := t.Context(), dial(t).Tenant(freshTenant())
	raiseBoth := func() { check(t, errorOf(kv.Txn().Add("a", 1).Add("b", 1).Commit(ctx))) }
	raiseBoth()
	errTorn, errDeclined := errors.New("a and b differ"), errors.New("declined")
	var gave []error
	_, err := kv.Update(ctx, func(u *client.Update) error {
		a, errA := u.Read(ctx, "a")
		if len(gave) == 0 {
			raiseBoth()
		}
		b, errB := u.Read(ctx, "b")
		check(t, errors.Join(errA, errB))
		u.Put("trace", nil)
		if string(a.Value) != string(b.Value) {
			gave = append(gave, errTorn)
		} else {
			gave = append(gave, errDeclined)
		}
		return gave[len(gave)-1]
	})
	if !errors.Is(err, errDeclined) || len(gave) != 2 || !errors.Is(gave[0], errTorn) {
		t.Errorf("the runs gave %v, and Update %v", gave, err)
	}
	if _, err := kv.Get(ctx, "trace"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("reading the write of a failed run gives %v", err)
	}
}

func TestUpdateRunsAgainAfterAnyChangeToWhatItRead(t *testing.T) {
	ctx, kv := t.Context(), dial(t).Tenant(freshTenant())
	changes := []*client.Txn{kv.Txn().Put("k", nil), kv.Txn().Expire("k", time.Hour), kv.Txn().Delete("k")}
	runs := 0
	results, err := kv.Update(ctx, func(u *client.Update) error {
		if _, err := u.Read(ctx, "k"); err != nil && !errors.Is(err, client.ErrNotFound) {
			return err
		}
		if runs++; runs <= len(changes) {
			check(t, errorOf(changes[runs-1].Commit(ctx)))
		}
		u.Increment("commits", 1)
		return nil
	})
	if err != nil || runs != len(changes)+1 || len(results) != 1 || results[0].Number != 1 {
		t.Errorf("%d runs gave %+v, %v", runs, results, err)
	}
}

func TestUpdateCountsAFailedCallAmongTheFunctionsOwn(t *testing.T) {
	ctx, kv := t.Context(), dial(t).Tenant(freshTenant())
	check(t, errorOf(kv.Put(ctx, "k", nil)))
	_, err := kv.Update(ctx, func(u *client.Update) error {
		u.Put("other", nil).Check("k", 0)
		return errorOf(u.Read(ctx, "k"))
	})
	wantRefusal(t, err, client.ErrVersionMismatch, 1, "exists")

	ending, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err = kv.Update(ending, func(u *client.Update) error {
		cancel()
		return errorOf(u.Read(ending, "k"))
	})
	wantRefusal(t, err, context.Canceled, -1, "")
}
