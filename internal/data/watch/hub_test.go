package watch

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const plentyBytes = 1 << 30

func TestOnlyACrowdWhoseKeyKeepsChangingIsSlowed(t *testing.T) {
	runBench(t, plentyBytes, func(t *testing.T, b *bench) {
		const watchers = 300
		crowd := b.watch(watchers, oneKey("viral"))
		writeFor := func(d time.Duration) {
			for range d / time.Millisecond {
				b.write("viral", nil)
				pass(time.Millisecond)
			}
		}
		writeFor(time.Second)
		crowd.takeEvents()
		writeFor(2 * time.Second)
		if rate := crowd.takeEvents() * watchers / 2; rate < 1000 || rate > 1500 {
			t.Errorf("the crowd is sent %d events a second; want about 1,250", rate)
		}

		lone := b.watch(1, Request{Keys: Keys{Tenant: "shop", Start: "v"}})
		writeFor(100 * time.Millisecond)
		if events := lone.takeEvents(); events < 30 {
			t.Errorf("in its first 100 ms, a lone watcher of the same key was sent %d events", events)
		}

		pass(3 * time.Second)
		crowd.takeEvents()
		for range 10 {
			b.write("viral", nil)
			pass(2 * watchers * restPerWatcher)
		}
		if events := crowd.takeEvents(); events != 10 {
			t.Errorf("once the key had calmed down, the crowd was sent %d of its 10 states", events)
		}
	})
}

func TestACrowdIsSyncedEverySecond(t *testing.T) {
	runBench(t, plentyBytes, func(t *testing.T, b *bench) {
		crowd := b.watch(int(longestRest/restPerWatcher), oneKey("viral"))
		pass(3*syncInterval - 5*time.Millisecond)
		b.write("viral", nil) // the topic begins a rest just before a sync
		pass(2 * syncInterval)
		if len(crowd.syncs) < 4 {
			t.Fatalf("the crowd was synced %d times", len(crowd.syncs))
		}
		for i, at := range crowd.syncs[1:] {
			if gap := at.Sub(crowd.syncs[i]); gap > time.Second {
				t.Errorf("the crowd went %s without being synced", gap)
			}
		}
	})
}

func TestWatchersThatCannotBeServedHoldUpNoOthers(t *testing.T) {
	for name, fault := range map[string]func(*bench) Request{
		"their partition is down": func(b *bench) Request {
			b.down = b.routes[0].Range
			return Request{Keys: oneKey("a").Keys, ChangesOnly: true}
		},
		"their counter's stripes are down": func(b *bench) Request {
			b.write("a", &pb.Salt{Stripes: 2})
			return oneKey("a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			runBench(t, plentyBytes, func(t *testing.T, b *bench) {
				stuck := b.watch(10*maxPulls, fault(b))
				pass(2 * time.Second)
				other := b.watch(1, oneKey("z"))
				if pass(100 * time.Millisecond); len(other.syncs) == 0 || len(stuck.syncs) > 0 {
					t.Errorf("the other watcher was synced %d times, and a stuck one %d times", len(other.syncs), len(stuck.syncs))
				}
			})
		})
	}
}

// restingWatcher returns a watcher that is level with its topic, which publishes nothing until it is told to.
func (b *bench) restingWatcher(keys Keys) *watcher {
	w := &watcher{hub: b.Hub, sink: new(recorder), giveUpAt: time.Hour, heard: keys.unbucketed()}
	b.enter(w, subject{Keys: keys})
	b.mu.Lock()
	defer b.mu.Unlock()
	b.at = b.at.With(keyspace.UserRange, keyspace.Revision{Epoch: 1})
	w.at, w.topic.restUntil = b.at.Within(w.topic.layout.ranges...), time.Hour
	return w
}

// bring delivers a page in place of a tap.
func (b *bench) bring(r round, index keyspace.Index, entries ...*pb.Entry) {
	pass(time.Millisecond)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.deliver(&page{ChangesResponse: &peerpb.ChangesResponse{Entries: entries}, covered: keyspace.UserRange, at: keyspace.Revision{Epoch: 1, Index: index}}, r, b.now())
}

func TestSyncedComesWithASumThatALaterOneHasReplaced(t *testing.T) {
	runBench(t, plentyBytes, func(t *testing.T, b *bench) {
		b.routes = nil // so there is no tap
		w := b.restingWatcher(oneKey("likes").Keys)
		w.learnFrom(&page{ChangesResponse: &peerpb.ChangesResponse{AnySalted: true}})
		sum := func(version uint64) *pb.Entry {
			return &pb.Entry{Key: []byte(address("likes")), Version: version, Salt: &pb.Salt{Stripes: 2}}
		}
		b.bring(round{sync: true, due: true, sums: true}, 1, sum(10)) // the stripes have taken adds since the watcher read them
		b.bring(round{}, 2, sum(11))                                  // and now the home has
		b.mu.Lock()
		w.topic.publish(b.now())
		b.mu.Unlock()
		b.watches.Go(func() { _ = w.follow(b.watching) })
		pass(time.Millisecond)
		if sent := w.sink.(*recorder); len(sent.syncs) != 1 || len(sent.events) != 1 {
			t.Errorf("the watcher was synced %d times, with %d events; want once, with the sum", len(sent.syncs), len(sent.events))
		}
	})
}

func TestTopicsThatOverlapStayWithinTheBudget(t *testing.T) {
	runBench(t, editionsShare<<20, func(t *testing.T, b *bench) {
		b.routes = nil // so there is no tap
		var entries []*pb.Entry
		var watchers []*watcher
		for i := range 200 {
			entries = append(entries, &pb.Entry{Key: []byte(address(fmt.Sprintf("k%03d", i))), Version: 1})
			watchers = append(watchers, b.restingWatcher(Keys{Tenant: "shop", Start: fmt.Sprint("a", i)}))
		}
		b.bring(round{}, 1, entries...)
		if held := b.Status().HeldBytes; held > b.budgetBytes || held < b.budgetBytes/2 {
			t.Errorf("the topics hold %d bytes, with a budget of %d", held, b.budgetBytes)
		}
		for _, w := range watchers {
			if _, kept := (&follower{watcher: w}).take(0); kept && len(w.topic.pending) != len(entries) {
				t.Fatalf("a topic has %d of %d events, and its watcher is not sent to catch up", len(w.topic.pending), len(entries))
			}
		}
	})
}
