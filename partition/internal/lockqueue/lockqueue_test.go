package lockqueue

import (
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

type holders map[keyspace.Address]*peerpb.Attempt

func (h holders) of(key keyspace.Address) *peerpb.Attempt { return h[key] }

func write(stamp int64, locks bool, keys ...keyspace.Address) Write {
	return Write{Keys: keys, Age: Age{Stamp: stamp}, Locks: locks}
}

func names(waiters []*Waiter[string]) []string {
	return slicex.Map(waiters, func(w *Waiter[string]) string { return w.Request })
}

func TestAFreedKeyGoesToPlainWritesAndThenToTheOldestPrepare(t *testing.T) {
	var q Queue[string]
	q.Add(write(3, true, "a"), "young prepare", 0)
	q.Add(write(1, true, "a"), "old prepare", 0)
	q.Add(write(2, false, "a"), "put", 0)
	if plan := q.Advance(0, time.Hour, holders{"a": {Id: 1}}.of); len(plan.Ready) > 0 {
		t.Fatalf("%v went ahead of an intent", names(plan.Ready))
	}
	plan := q.Advance(0, time.Hour, holders{}.of)
	if got := names(plan.Ready); !slices.Equal(got, []string{"put", "old prepare"}) {
		t.Fatalf("%v went ahead", got)
	}
	if early := q.Advance(0, time.Hour, holders{}.of); len(early.Ready) > 0 {
		t.Fatalf("%v went ahead while the oldest was under way", names(early.Ready))
	}
	for _, w := range plan.Ready {
		q.Remove(w)
	}
	if got := names(q.Advance(0, time.Hour, holders{}.of).Ready); !slices.Equal(got, []string{"young prepare"}) {
		t.Fatalf("%v went ahead last", got)
	}
}

func TestAWaitingWriteKeepsItsOtherKeysOnlyFromPrepares(t *testing.T) {
	var q Queue[string]
	q.Add(write(1, true, "held", "hot"), "large", 0)
	q.Add(write(2, true, "hot"), "prepare", 0)
	q.Add(write(3, false, "hot"), "decide", 0)
	if got := names(q.Advance(0, time.Hour, holders{"held": {Id: 1}}.of).Ready); !slices.Equal(got, []string{"decide"}) || !q.Wants([]keyspace.Address{"hot"}) {
		t.Fatalf("%v went ahead", got)
	}
}

func TestWhenAHolderIsAborted(t *testing.T) {
	for name, test := range map[string]struct {
		holder *peerpb.Attempt
		after  time.Duration
		quiet  bool
	}{
		"younger":            {&peerpb.Attempt{Id: 1, Stamp: 9, Began: 9}, woundAfter, false},
		"older":              {&peerpb.Attempt{Id: 1, Stamp: 1, Began: 1}, quietAfter, true},
		"older, and retried": {&peerpb.Attempt{Id: 1, Stamp: 1, Began: int64(time.Hour)}, quietAfter + longestGrace, true},
	} {
		var q Queue[string]
		q.Add(write(5, false, "a"), "put", 0)
		aborts := func(now time.Duration) *Abort {
			return q.Advance(now, time.Hour, holders{"a": test.holder}.of).Aborts[1]
		}
		if aborts(0) != nil || aborts(test.after-1) != nil {
			t.Errorf("%s: it was aborted before %s", name, test.after)
		}
		if abort := aborts(test.after); abort == nil || abort.Quiet != test.quiet || !slices.Equal(abort.Keys, []keyspace.Address{"a"}) {
			t.Errorf("%s: after %s the abort is %+v", name, test.after, abort)
		}
		if aborts(test.after+1) != nil || aborts(test.after+abortInterval) == nil {
			t.Errorf("%s: the abort is not repeated just once in %s", name, abortInterval)
		}
	}
}

func TestTheQueueIsBoundedInKeysAndInTime(t *testing.T) {
	var q Queue[string]
	if !q.Add(write(1, true, slices.Repeat([]keyspace.Address{"a"}, maxKeys)...), "large", 0) || q.Add(write(2, false, "a"), "put", 0) {
		t.Fatal("the queue does not hold just its limit")
	}
	plan := q.Advance(time.Second, time.Second, holders{"a": {Id: 1}}.of)
	if len(plan.Overdue) != 1 {
		t.Fatalf("%v are overdue", names(plan.Overdue))
	}
	q.Remove(plan.Overdue[0])
	if q.Advance(time.Second, time.Second, holders{}.of); !q.Empty() || q.Wants([]keyspace.Address{"a"}) {
		t.Fatal("the queue is not empty")
	}
}

func TestAPrepareThatComesAgainDoesNotWaitForItself(t *testing.T) {
	var q Queue[string]
	attempt := &peerpb.Attempt{Id: 7, Stamp: 1}
	q.Add(Write{Keys: []keyspace.Address{"a"}, Age: AgeOf(attempt), Locks: true}, "prepare", 0)
	if plan := q.Advance(0, time.Hour, holders{"a": attempt}.of); len(plan.Ready) != 1 {
		t.Fatal("it waits")
	}
}

func TestAFreedKeyDoesNotGoToAPrepareWhoseSenderHasGivenUp(t *testing.T) {
	var q Queue[string]
	abandoned, wanted := write(1, true, "a"), write(2, true, "a")
	abandoned.Deadline, wanted.Deadline = time.Second, 2*time.Second
	q.Add(abandoned, "abandoned", 0)
	q.Add(wanted, "wanted", 0)
	plan := q.Advance(time.Second, time.Hour, holders{}.of)
	if !slices.Equal(names(plan.Overdue), []string{"abandoned"}) || !slices.Equal(names(plan.Ready), []string{"wanted"}) {
		t.Fatalf("%v are overdue, and %v went ahead", names(plan.Overdue), names(plan.Ready))
	}
}

func TestWritesWithShortDeadlinesTogetherOutwaitAQuietHolder(t *testing.T) {
	const patience = quietAfter / 4
	var q Queue[string]
	held := holders{"a": {Id: 1, Stamp: 1, Began: 1}}
	for now := time.Duration(0); now <= quietAfter; now += patience {
		put := write(5, false, "a")
		put.Deadline = now + patience
		q.Add(put, "put", now)
		if aborted := q.Advance(now, time.Hour, held.of).Aborts[1] != nil; aborted != (now == quietAfter) {
			t.Fatalf("after %s, the holder is aborted: %t", now, aborted)
		}
		q.Remove(q.Advance(put.Deadline, time.Hour, held.of).Overdue[0])
	}
	if q.Advance(2*quietAfter, time.Hour, holders{}.of); len(q.holders) > 0 {
		t.Fatal("an attempt that has ended is still remembered")
	}
}
