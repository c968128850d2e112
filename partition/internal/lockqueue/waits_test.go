package lockqueue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestWaitsAreRatesThatFade(t *testing.T) {
	var w Waits
	w.Add(6*time.Second, "a", time.Second)
	w.Add(11*time.Second, "b", 2*time.Second)
	w.Add(12*time.Second, "a", 3*time.Second)
	for _, test := range []struct {
		now  time.Duration
		want []KeyWait
	}{
		{13 * time.Second, []KeyWait{{"a", 2.0 / 8, 4.0 / 8}, {"b", 1.0 / 8, 2.0 / 8}}},
		{15 * time.Second, []KeyWait{{"a", 1.0 / 5, 3.0 / 5}, {"b", 1.0 / 5, 2.0 / 5}}},
		{20 * time.Second, nil},
	} {
		if got := w.Longest(test.now, 20); !slices.Equal(got, test.want) {
			t.Errorf("at %s: got %v; want %v", test.now, got, test.want)
		}
	}
}

func TestManyBriefWaitsTakeBoundedSpaceAndHideNoLongOne(t *testing.T) {
	var w Waits
	for i := range 10 * maxWaitKeys {
		w.Add(0, keyspace.Address(fmt.Sprint(i)), time.Millisecond)
		if i%100 == 0 {
			w.Add(0, "hot", time.Millisecond)
		}
	}
	if got := w.Longest(0, 1); len(w.current) > maxWaitKeys || len(got) != 1 || got[0].Key != "hot" {
		t.Errorf("%d keys are kept, and the longest wait is %v", len(w.current), got)
	}
}

func TestAWaitIsPutDownToTheKeyThatWasHeld(t *testing.T) {
	var q Queue[string]
	held := map[keyspace.Address]*peerpb.Attempt{"b": {Id: 1}}
	holderOf := func(key keyspace.Address) *peerpb.Attempt { return held[key] }
	q.Add(Write{Keys: []keyspace.Address{"a", "b", "c"}, Locks: true}, "prepare", time.Second)
	q.Advance(time.Second, time.Minute, holderOf)
	clear(held)
	ready := q.Advance(3*time.Second, time.Minute, holderOf).Ready
	q.Advance(4*time.Second, time.Minute, holderOf)
	if len(ready) != 1 || ready[0].BlockedAt != "b" || ready[0].Waited != 2*time.Second {
		t.Errorf("ready: %+v", ready)
	}
}
