package route

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var viral = keyspace.Encode("t", 0, []byte("viral"))

func get(staleness *time.Duration) *peerpb.Op {
	return &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: "t", Key: []byte("viral"), MaxStaleness: (*int64)(staleness)}
}

func found(value string, version uint64) *pb.Result {
	return &pb.Result{Found: true, Value: []byte(value), Version: version}
}

// desk is a table of hot keys whose fetches are answered by hand, on a fake clock.
type desk struct {
	*HotKeys
	t       *testing.T
	fetches chan call
	// given has an answer for each read so far, nil while it waits.
	given []*pb.Result
	// mu guards given, since a timer may answer a read.
	mu sync.Mutex
}

func atDesk(t *testing.T, config HotKeysConfig, story func(*testing.T, *desk)) {
	synctest.Test(t, func(t *testing.T) {
		d := &desk{t: t, fetches: make(chan call, 1000)}
		config.Fetch = func(op *peerpb.Op, done func(*pb.Result)) { d.fetches <- call{op: op, done: done} }
		config.Now, config.CacheBytes = time.Now, cmp.Or(config.CacheBytes, 1<<20)
		d.HotKeys = NewHotKeys(config)
		d.Set(map[keyspace.Address]Allowance{viral: {}})
		defer func() { // nothing may be left waiting
			for d.rest(); len(d.fetches) > 0; d.rest() {
				(<-d.fetches).done(noNode)
			}
		}()
		story(t, d)
	})
}

// read returns the answer if there is one at once.
func (d *desk) read(op *peerpb.Op) *pb.Result {
	d.t.Helper()
	d.mu.Lock()
	i := len(d.given)
	d.given = append(d.given, nil)
	d.mu.Unlock()
	if !d.Read(operation.Address(op), op, func(result *pb.Result) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.given[i] = result
	}) {
		d.t.Fatal("the key is not hot")
	}
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.given[i]
}

func (d *desk) answers() []*pb.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.given)
}

// rest outlasts a node's pause between two fetches.
func (*desk) rest() {
	time.Sleep(time.Second)
	synctest.Wait()
}

// answer ends the only fetch under way, and returns what it asked.
func (d *desk) answer(result *pb.Result) *peerpb.Op {
	d.t.Helper()
	if len(d.fetches) == 0 {
		d.rest()
	}
	if len(d.fetches) != 1 {
		d.t.Fatalf("%d fetches are under way, want 1", len(d.fetches))
	}
	fetch := <-d.fetches
	if fetch.op.MaxStaleness == nil || *fetch.op.MaxStaleness != 0 {
		d.t.Errorf("the fetch %v is not linearizable, so ages would add up", fetch.op)
	}
	fetch.done(result)
	synctest.Wait()
	return fetch.op
}

func (d *desk) fill(result *pb.Result) *peerpb.Op {
	d.t.Helper()
	d.read(get(new(time.Duration)))
	return d.answer(result)
}

func (d *desk) wantValues(want ...string) {
	d.t.Helper()
	var got []string
	for _, answer := range d.answers() {
		got = append(got, string(answer.GetValue()))
	}
	if !slices.Equal(got, want) {
		d.t.Errorf("the reads got %q, want %q", got, want)
	}
}

func (d *desk) wantMiss(why string, op *peerpb.Op) {
	d.t.Helper()
	if got := d.read(op); got != nil {
		d.t.Errorf("%s, but the cache answered %v", why, got)
	}
}

func (d *desk) wantHit(op *peerpb.Op, age time.Duration) {
	d.t.Helper()
	if got := d.read(op); time.Duration(got.GetAge()) != age {
		d.t.Errorf("got %v, want an answer from the cache that is %s old", got, age)
	}
}

func TestReadJoinsOnlyAFetchSentAfterItArrived(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(_ *testing.T, d *desk) {
		for range 3 {
			d.read(get(nil))
		}
		d.answer(found("old", 1))
		d.wantValues("old", "", "")
		d.answer(found("new", 2))
		d.wantValues("old", "new", "new")
	})
}

func TestUnchangedValueIsNotSentAgainButItsExpiryIs(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(t *testing.T, d *desk) {
		d.fill(found("large", 7))
		asked := d.fill(&pb.Result{Found: true, Version: 7, Unchanged: true, ExpireTime: 99})
		d.wantValues("large", "large")
		if got := d.answers()[1]; asked.KnownVersion != 7 || got.ExpireTime != 99 || got.Unchanged {
			t.Errorf("asked %v and answered %v", asked, got)
		}
	})
}

func TestAgeCountsFromTheSendingAndItsEndCausesOneFetch(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(_ *testing.T, d *desk) {
		stale := get(new(time.Second))
		d.read(stale)
		time.Sleep(time.Second)
		d.answer(found("v", 1))
		d.wantHit(stale, time.Second)
		time.Sleep(time.Nanosecond)
		for range 100 {
			d.wantMiss("the value is too old", stale)
		}
		d.answer(found("v", 1))
		d.answer(found("v", 1)) // for those that came while the first was under way
		d.wantValues(slices.Repeat([]string{"v"}, 102)...)
	})
}

func TestCacheEndsWithTheKeysExpiry(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(_ *testing.T, d *desk) {
		d.fill(&pb.Result{Found: true, Version: 1, ExpireTime: time.Now().Add(time.Second).UnixNano()})
		time.Sleep(time.Second - 1)
		d.wantHit(get(new(time.Hour)), time.Second-1)
		time.Sleep(time.Nanosecond)
		d.wantMiss("the key has expired", get(new(time.Hour)))
	})
}

func TestOwnWriteOutdatesTheCacheAndAFetchUnderWay(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(_ *testing.T, d *desk) {
		stale := get(new(time.Hour))
		d.fill(found("old", 1))
		d.outdate(operation.Address(stale))
		time.Sleep(time.Nanosecond)
		d.wantMiss("the key was written", stale)
		time.Sleep(time.Nanosecond)
		d.outdate(operation.Address(stale))
		time.Sleep(time.Nanosecond)
		d.answer(found("overwritten meanwhile", 2))
		d.wantMiss("the key was written during the fetch", stale)
		d.answer(found("new", 3))
		time.Sleep(time.Nanosecond)
		d.wantHit(stale, 1)
	})
}

func TestAbsentKeyIsCachedToo(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(t *testing.T, d *desk) {
		d.fill(found("deleted", 1))
		d.fill(new(pb.Result))
		if got := d.read(get(new(time.Second))); got.GetAge() == 0 || got.Found || len(got.Value) > 0 {
			t.Errorf("got %v", got)
		}
	})
}

func TestOperatorsAllowanceCoversOnlyReadsThatSetNothingAndEndsByItself(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(_ *testing.T, d *desk) {
		d.Set(map[keyspace.Address]Allowance{viral: {Staleness: time.Hour, Until: time.Now().Add(time.Minute)}})
		d.fill(found("v", 1))
		time.Sleep(time.Second)
		d.wantHit(get(nil), time.Second)
		d.wantMiss("the read insists on being linearizable", get(new(time.Duration)))
		d.wantMiss("the read allows less", get(new(time.Millisecond)))
		time.Sleep(time.Minute)
		d.wantMiss("the allowance has ended", get(nil))
	})
}

func TestCacheKeepsToItsBudgetAndFreesReleasedKeys(t *testing.T) {
	atDesk(t, HotKeysConfig{CacheBytes: 8}, func(t *testing.T, d *desk) {
		other := get(new(time.Hour))
		other.Key = []byte("other")
		d.Set(map[keyspace.Address]Allowance{viral: {}, operation.Address(other): {}})
		d.fill(found("12345", 1))
		d.read(other)
		d.answer(found("67890", 2))
		d.wantValues("12345", "67890")
		d.wantMiss("there was no room", other)
		d.Set(map[keyspace.Address]Allowance{operation.Address(other): {}})
		d.answer(found("67890", 2))
		d.wantHit(other, 1)
		if d.Read(viral, get(nil), nil) {
			t.Error("a released key is still collapsed")
		}
	})
}

func TestFailedFetchFailsOnlyThoseWhoJoinedIt(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(t *testing.T, d *desk) {
		d.read(get(nil))
		d.read(get(nil))
		d.answer(noNode)
		d.answer(found("v", 1))
		if d.wantValues("", "v"); d.answers()[0] != noNode {
			t.Errorf("the first read got %v", d.answers()[0])
		}
	})
}

func TestClientReportsEveryReadOnceAndLetsGoWhenTheHintEnds(t *testing.T) {
	atDesk(t, HotKeysConfig{followHints: true}, func(t *testing.T, d *desk) {
		hot := found("v", 1)
		hot.Hint = &pb.Hint{SpreadKey: true}
		reported := 1 + d.fill(hot).Absorbed
		for range 40 {
			d.read(get(new(time.Hour)))
		}
		time.Sleep(heatInterval + 1)
		d.wantHit(get(new(time.Hour)), heatInterval+1)
		reported += 1 + d.answer(hot).Absorbed
		for range 5 {
			d.read(get(nil))
		}
		reported += 1 + d.answer(hot).Absorbed
		reported += 1 + d.answer(found("v", 1)).Absorbed
		if int(reported) != len(d.answers()) || d.Has(viral) {
			t.Errorf("reported %d of %d reads; still hot: %t", reported, len(d.answers()), d.Has(viral))
		}
	})
}

func TestHintedKeysAreBoundedAndIdleOnesMakeRoom(t *testing.T) {
	atDesk(t, HotKeysConfig{followHints: true}, func(t *testing.T, d *desk) {
		for i := range maxHintedKeys {
			d.add(keyspace.Address(strconv.Itoa(i)))
		}
		full := !d.add("late")
		time.Sleep(hintedKeyLife + 1)
		if !full || !d.add("late") {
			t.Errorf("was full: %t; took the key later: %t", full, d.Has("late"))
		}
	})
}

func TestAHungFetchHoldsUpTheNextOnlyForAWhile(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(t *testing.T, d *desk) {
		d.read(get(nil))
		hung := <-d.fetches
		d.read(get(nil))
		time.Sleep(attemptTimeout + 1)
		hung.done(found("read before the second arrived", 1))
		d.answer(found("v", 2))
		if d.wantValues("", "v"); d.answers()[0] != fetchOverdue {
			t.Errorf("the first read got %v", d.answers()[0])
		}
	})
}
