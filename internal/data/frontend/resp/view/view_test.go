package view

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var a, b, absent = []byte("a"), []byte("b"), []byte("absent")

// newView has the keys a and b, at the time 100.
func newView(t *testing.T) (*View, Store) {
	store := Store{Context: t.Context(), Cluster: new(resptest.Memory), Tenant: "t"}
	store.Do([]*peerpb.Op{{Kind: pb.Kind_KIND_PUT, Key: a, Value: a}, {Kind: pb.Kind_KIND_PUT, Key: b, Value: b}})
	return New(store, func() time.Time { return time.Unix(0, 100) }), store
}

func show(calls []*peerpb.Op) string {
	var shown []string
	for _, call := range calls {
		if shown = append(shown, strings.TrimPrefix(call.Kind.String(), "KIND_"), string(call.Key)); call.IfVersion != nil {
			shown = append(shown, fmt.Sprint("@", *call.IfVersion))
		}
	}
	return strings.Join(shown, " ")
}

func TestACommitChecksJustWhatWasRead(t *testing.T) {
	for _, c := range []struct {
		use  func(*View)
		want string
	}{
		{func(v *View) { v.Fetch(a, b); v.Get(a); v.Get(b) }, ""},
		{func(v *View) { v.Get(a); v.Get(absent) }, "CHECK a @1 CHECK absent @0"},
		{func(v *View) { v.Fetch(b); v.Set(a, b, 0); v.Get(a) }, "PUT a"},
		{func(v *View) { v.Get(a); v.Set(a, b, 0); v.Expire(a, 200) }, "CHECK a @1 PUT a"},
		{func(v *View) { v.Expire(a, 200) }, "CHECK a @1 EXPIRE a"},
		{func(v *View) { v.Expire(a, 100) }, "CHECK a @1 DELETE a"},
		{func(v *View) { v.Get(absent); v.Set(absent, a, 0) }, "PUT absent @0"},
		{func(v *View) {
			v.Set(a, b, 0)
			v.Keep()
			v.Get(b)
			v.Delete(a)
			v.Delete(b)
			v.Undo()
		}, "PUT a"},
	} {
		v, _ := newView(t)
		if c.use(v); show(v.Calls()) != c.want {
			t.Errorf("the calls are %q; want %q", show(v.Calls()), c.want)
		}
	}
}

func TestAChangedExpiryFailsTheCommit(t *testing.T) {
	v, store := newView(t)
	v.Set(b, v.Get(a).Value, 0)
	store.Do([]*peerpb.Op{{Kind: pb.Kind_KIND_EXPIRE, Key: a, ExpireTime: 500}})
	if _, result := store.Do(v.Calls()); result.Code != pb.Code_CODE_VERSION_MISMATCH {
		t.Errorf("the commit gave %v", result)
	}
}

func TestAListShowsTheViewsWrites(t *testing.T) {
	v, _ := newView(t)
	v.Delete(a)
	v.Set(absent, a, 0)
	v.Set([]byte("c"), a, 0)
	first, next := v.List(nil, nil, 1)
	second, end := v.List(next, nil, 1)
	if got := fmt.Sprintf("%s %s", first, second); got != "[absent] [b c]" || end != nil {
		t.Errorf("the pages are %s, and then %q", got, end)
	}
}

func TestBounds(t *testing.T) {
	v, _ := newView(t)
	for i := range MaxKeys {
		v.Delete(fmt.Append(nil, i))
	}
	if before := v.Err(); before != nil || v.Get(a).Found || !errors.Is(v.Err(), ErrTooManyKeys) {
		t.Errorf("at the bound the error is %v, and past it %v", before, v.Err())
	}
	v, _ = newView(t)
	large := make([]byte, operation.MaxValueBytes)
	for range 5 {
		v.Set(a, large, 0)
		v.Set(b, large, 0)
	}
	before := v.Err()
	if v.Set(absent, large, 0); before != nil || !errors.Is(v.Err(), ErrTooLarge) {
		t.Errorf("two large keys give %v, and three %v", before, v.Err())
	}
}
