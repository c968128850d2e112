package recovery_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

func TestMain(m *testing.M) {
	testcluster.TestsPerCPU(4)
	m.Run()
}

// rig is a cluster of three nodes, of which the last two are to be lost.
type rig struct {
	*testcluster.Cluster
	t   *testing.T
	ctx context.Context
	kv  client.Tenant
}

func start(t *testing.T, options ...testcluster.Option) rig {
	t.Parallel()
	c := testcluster.Start(t, 3, options...)
	ctx, cancel := context.WithTimeout(t.Context(), 3*testcluster.Timeout)
	t.Cleanup(cancel)
	return rig{c, t, ctx, c.Client().Tenant("t")}
}

func (r rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) put(key, value string) client.Version {
	r.t.Helper()
	written, err := r.kv.Put(r.ctx, key, []byte(value))
	r.check(err)
	return written
}

func (r rig) want(key, value string) {
	r.t.Helper()
	if item, err := r.kv.Get(r.ctx, key); string(item.Value) != value || err != nil && !errors.Is(err, client.ErrNotFound) {
		r.t.Errorf("%s is %q (%v), want %q", key, item.Value, err, value)
	}
}

// loseTheOthers leaves node 0 as the only one, with what it has on its disk.
func (r rig) loseTheOthers() *pb.RecoveryPlan {
	r.Crash(1, 2)
	r.Restart(0)
	return r.Recover(0, 1, 2)
}

// untilSynced applies a watch's updates, and returns the last and whether any was a reset.
func (r rig) untilSynced(options ...client.WatchOption) (last client.Changes, reset bool) {
	for changes, err := range r.kv.Watch(r.ctx, options...) {
		if r.check(err); changes.Reset {
			reset = true
		}
		if changes.Synced {
			return changes, reset
		}
	}
	return last, reset
}

func TestASurvivorThatLagsGoesOnInANewIncarnation(t *testing.T) {
	r := start(t)
	r.put("melon", "ripe")
	r.Verify()
	_, err := r.TryRecover(0, true, 1, 2)
	testcluster.WantCode(t, err, codes.FailedPrecondition, "is still running")
	r.Stop(0)
	_, err = r.TryRecover(1, true, 0)
	testcluster.WantCode(t, err, codes.FailedPrecondition, "nothing to recover")
	lostVersion := r.put("melon", "rotten")
	seen, _ := r.untilSynced()
	lostEvent := slices.MaxFunc(r.Events(), func(a, b *pb.Event) int { return int(a.Sequence) - int(b.Sequence) }).Sequence

	r.Crash(1, 2)
	r.Restart(0)
	_, err = r.TryRecover(0, true, 1)
	testcluster.WantCode(t, err, codes.FailedPrecondition, "no answer from")
	shown, err := r.TryRecover(0, false, 1, 2)
	r.check(err)
	if plan := shown.Plan; len(plan.Rebuilt) != 2 || plan.Rebuilt[1].Loss != pb.RebuiltPartition_LOSS_LATEST_WRITES || !strings.Contains(plan.Warnings[0], "revoked") {
		t.Fatalf("the plan is %v", plan)
	}
	r.Recover(0, 1, 2)

	r.want("melon", "ripe")
	if now := r.put("melon", "sliced"); now <= lostVersion {
		t.Errorf("version %d follows %d", now, lostVersion)
	}
	if _, reset := r.untilSynced(client.ResumeFrom(seen.Cursor)); !reset {
		t.Error("a watch went on from a cursor of the old incarnation")
	}
	if event := r.AwaitEvent("recover", "incarnation 1"); event.Sequence <= lostEvent {
		t.Errorf("event %d follows %d", event.Sequence, lostEvent)
	}
	if again := r.Recover(0, 1, 2); again.Incarnation != 1 || r.Status().Incarnation != 1 {
		t.Errorf("a repeat gave %v", again)
	}
}

func TestNodesThatWereOnlyCutOffAreRefusedAndThenStop(t *testing.T) {
	r := start(t)
	dial := func() *route.Router {
		router, err := route.Dial(r.ctx, route.ClientConfig{Endpoints: r.Endpoints()})
		r.check(err)
		t.Cleanup(func() { router.Close() })
		return router
	}
	put := func(ctx context.Context, router *route.Router) *pb.Result {
		return router.Do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k")})
	}
	r.check(testcluster.Finish(r.Admin().LeadPartition(r.ctx, &pb.LeadPartitionRequest{Partition: uint64(keyspace.FirstPartition), Node: uint64(r.ID(0))})))
	// One client meets the new incarnation in a map, and the others only on their streams.
	mapper, writer, watcher := dial(), dial(), dial()
	r.check(route.Err(put(r.ctx, mapper)))
	r.Isolate(0)
	r.Eventually("the survivor misses the others", func() bool { _, err := r.TryRecover(0, false, 1, 2); return err == nil })
	r.Recover(0, 1, 2)
	r.Eventually("the client meets the new incarnation", func() bool { mapper.Refresh(); return put(r.ctx, mapper).Version > 1e12 })
	r.Eventually("the survivor takes a write", func() bool { return put(r.ctx, writer).Version > 1e12 })
	r.Eventually("the survivor answers a watch", func() bool {
		watch, _, err := watcher.OpenWatch(r.ctx, &pb.WatchRequest{Tenant: "t"}, []keyspace.NodeID{r.ID(1), r.ID(2)})
		if err == nil {
			_, err = watch.Recv()
		}
		return err == nil
	})

	r.Crash(0)
	brief, cancel := context.WithTimeout(r.ctx, 500*time.Millisecond)
	defer cancel()
	var puts sync.WaitGroup
	for name, router := range map[string]*route.Router{"mapper": mapper, "writer": writer, "watcher": watcher} {
		puts.Go(func() {
			if result := put(brief, router); result.Code == pb.Code_CODE_OK {
				t.Errorf("the old incarnation took the %s's write, as version %d", name, result.Version)
			}
		})
	}
	puts.Wait()

	r.Heal()
	r.Restart(0)
	for i := 1; i <= 2; i++ {
		r.Eventually("a lost node stops", func() bool { return r.Node(i).Err() != nil })
		if err := r.Node(i).Err(); !errors.As(err, new(node.GoneError)) || !strings.Contains(err.Error(), "fenced") {
			t.Errorf("node index %d stopped with %v", i, err)
		}
	}
}

func TestNodesThatComeBackInTimeLoseNothing(t *testing.T) {
	r := start(t)
	r.Stop(0)
	r.put("melon", "ripe")
	r.Crash(1, 2)
	r.Restart(0)
	_, err := r.TryRecover(0, true, 1, 2)
	r.check(err)
	r.Eventually("the survivor has halted", func() bool {
		_, err := r.AdminAt(0).ListSettings(r.ctx, new(pb.ListSettingsRequest))
		return err != nil && strings.Contains(err.Error(), "--yes` again")
	})
	r.Restart(1)
	r.Restart(2)
	r.Eventually("the nodes are seen to be back", func() bool {
		_, err := r.TryRecover(0, false, 1, 2)
		return status.Code(err) == codes.FailedPrecondition
	})
	if plan := r.Recover(0); plan.Kept != 1 || plan.Rebuilt[0].Loss != pb.RebuiltPartition_LOSS_NONE {
		t.Errorf("the plan is %v", plan)
	}
	r.want("melon", "ripe")
}

// The survivor dies before it applies a merge, which its log follows with a split and with writes that depend on both.
func TestAllOfTheSurvivorsLogCounts(t *testing.T) {
	var paused atomic.Bool
	release := make(chan struct{})
	r := start(t, testcluster.Configure(func(i int, config *node.Config) {
		config.Seams.Reached = func(point string) {
			if i == 0 && point == "merge/before-commit" && paused.CompareAndSwap(false, true) {
				<-release
			}
		}
	}))
	defer close(release)
	r.Split("t", "m")
	r.put("z", "before the merge")
	halves := r.Partitions()
	for _, p := range halves {
		r.check(testcluster.Finish(r.Admin().LeadPartition(r.ctx, &pb.LeadPartitionRequest{Partition: p.Id, Node: uint64(r.ID(1))})))
	}
	r.check(testcluster.Finish(r.Admin().MergePartition(r.ctx, &pb.MergePartitionRequest{Partition: halves[0].Id, Right: halves[1].Id})))
	r.Eventually("the survivor comes to the merge", paused.Load)
	r.put("y", "after the merge")
	r.Split("t", "x")
	r.Crash(2) // so that only the survivor can acknowledge the last write
	r.put("a", "after the split")
	r.Crash(0, 1)

	r.loseTheOthers()
	r.want("z", "before the merge")
	r.want("y", "after the merge")
	r.want("a", "after the split")
	r.Verify()
}

func TestAnUndecidedTransactionIsListedAndAborted(t *testing.T) {
	r := start(t)
	r.Split("t", "m")
	for _, p := range r.Partitions() { // so that the survivor has the intent
		r.check(testcluster.Finish(r.Admin().LeadPartition(r.ctx, &pb.LeadPartitionRequest{Partition: p.Id, Node: uint64(r.ID(0))})))
	}
	var calls []*pb.Call
	for _, key := range []string{"a", "n"} {
		calls = append(calls, &pb.Call{Request: &pb.Call_Put{Put: &pb.PutRequest{Key: []byte(key), Value: []byte("half")}}})
	}
	prepared := r.CrashAt("txn/prepared", 2)
	go func() { _, _ = pb.NewKVClient(r.Conn(2)).Txn(r.ctx, &pb.TxnRequest{Tenant: "t", Calls: calls}) }()
	prepared.Wait()
	r.Crash(0, 1)

	plan := r.loseTheOthers()
	if len(plan.Transactions) != 1 || plan.Transactions[0].Committed || len(plan.Transactions[0].Addresses) != 2 {
		t.Errorf("in doubt are %v", plan.Transactions)
	}
	r.want("a", "")
	r.want("n", "")
	r.put("a", "free")
	r.put("n", "free")
}

func TestAPartitionThatIsFrozenForAMergeTakesWritesAgain(t *testing.T) {
	r := start(t)
	r.Split("t", "m")
	halves := r.Partitions()
	r.check(testcluster.Finish(r.Admin().LeadPartition(r.ctx, &pb.LeadPartitionRequest{Partition: halves[0].Id, Node: uint64(r.ID(0))})))
	frozen := r.CrashAt("merge/frozen", 0)
	go func() {
		_ = testcluster.Finish(r.AdminAt(0).MergePartition(r.ctx, &pb.MergePartitionRequest{Partition: halves[0].Id, Right: halves[1].Id}))
	}()
	frozen.Wait()
	r.loseTheOthers()
	r.put("z", "thawed")
	r.Verify()
}

func TestSaltedCountersWhoseHomesAndStripesDisagreeAreFolded(t *testing.T) {
	r := start(t)
	for _, key := range []string{"forgotten", "maimed"} { // in the order of their generations
		r.put(key, "100")
		_, err := r.Admin().SaltKey(r.ctx, &pb.SaltKeyRequest{Tenant: "t", Key: []byte(key), Stripes: 2})
		r.check(err)
	}
	r.Verify()
	r.Stop(0)
	// These are the disagreements that come of partitions which have lost different amounts.
	r.WithStore(0, "data", func(store *storage.Store) {
		view, batch := store.View(), store.NewBatch()
		defer view.Close()
		stored, _ := view.Replica(keyspace.FirstPartition)
		stored.State.Version, stored.State.Salts = stored.State.Salts[0].Generation-1, stored.State.Salts[1:]
		batch.SetReplica(stored)
		stripe := keyspace.Encode("t", keyspace.FirstStripe+1, []byte("forgotten"))
		record, _ := view.Record(stripe)
		record.Value[len(record.Value)-1] = 7 // its sum
		batch.Set(stripe, record)
		for lane := range keyspace.Lane(2) {
			batch.Delete(keyspace.Encode("t", keyspace.FirstStripe+lane, []byte("maimed")))
		}
		batch.Commit(true)
	})

	r.loseTheOthers()
	r.want("forgotten", "107")
	r.want("maimed", "100")
}

func TestAClusterAtTheFirstVersionRisesWithItsSurvivor(t *testing.T) {
	var upgraded atomic.Bool
	r := start(t, testcluster.Configure(func(_ int, config *node.Config) {
		if !upgraded.Load() {
			config.Seams.Build = version.Build{Version: "old", Oldest: version.First, Newest: version.First}
		}
	}))
	r.put("melon", "ripe")
	r.Verify()
	r.Crash(0, 1, 2)
	upgraded.Store(true)
	if plan := r.loseTheOthers(); !strings.Contains(strings.Join(plan.Warnings, " "), "active version rises") {
		t.Errorf("the warnings are %q", plan.Warnings)
	}
	r.want("melon", "ripe")
	if active := r.Status().ActiveVersion; active != uint32(version.Recovery) {
		t.Errorf("the active version is %d", active)
	}
}
