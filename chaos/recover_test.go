package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/control/recovery"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A recovery may lose acknowledged writes, so the checks of a run do not apply to it. This file has
// traffic and checks of its own, for what the recovery's plan promises.

// register is a key to which one writer puts 1, 2, 3 and so on.
type register struct {
	key                string
	sent, acknowledged atomic.Int64
	version            atomic.Uint64
}

// judge returns an error unless a value is one that a plan allows. 0 means that the key is absent, and every replica had 1.
func (r *register) judge(plan *pb.RecoveryPlan, value int64) error {
	address := string(keyspace.Encode("t", 0, []byte(r.key)))
	p, _ := slicex.Find(plan.Rebuilt, func(p *pb.RebuiltPartition) bool { return string(p.Start) <= address && address < string(p.End) })
	lowest, highest := r.acknowledged.Load(), r.sent.Load()
	switch p.GetLoss() {
	case pb.RebuiltPartition_LOSS_LATEST_WRITES:
		lowest = 1
	case pb.RebuiltPartition_LOSS_EVERYTHING:
		lowest, highest = 0, 0
	}
	if value < lowest || value > highest {
		return fmt.Errorf("%s is %d, where the plan (%s) allows %d to %d", r.key, value, p.GetLoss(), lowest, highest)
	}
	return nil
}

func TestALossThatThePlanDidNotAnnounceIsCaught(t *testing.T) {
	r := &register{key: "k"}
	r.sent.Store(6)
	r.acknowledged.Store(5)
	announced := &pb.RecoveryPlan{Rebuilt: []*pb.RebuiltPartition{{End: []byte(keyspace.UserRange.End), Loss: pb.RebuiltPartition_LOSS_LATEST_WRITES}}}
	if r.judge(new(pb.RecoveryPlan), 4) == nil || r.judge(announced, 4) != nil || r.judge(announced, 0) == nil || r.judge(announced, 7) == nil {
		t.Error("a value is misjudged")
	}
}

// disaster is a cluster of five nodes under traffic, which loses three.
type disaster struct {
	*testcluster.Cluster
	t               *testing.T
	ctx             context.Context
	kv              client.Tenant
	registers       []*register
	lost, survivors []int
}

const saltedKey = "m-counter"

func (d *disaster) write(ctx context.Context, r *register) error {
	value := r.sent.Add(1)
	version, err := d.kv.Put(ctx, r.key, strconv.AppendInt(nil, value, 10))
	if err == nil {
		r.acknowledged.Store(value)
		r.version.Store(uint64(version))
	}
	return err
}

// prepare spreads data over four partitions. The nodes to be lost are three of the system partition's.
func (d *disaster) prepare(random *rand.Rand) {
	for _, key := range []string{"c", "f", "i"} {
		d.Split("t", key)
	}
	for key := 'a'; key <= 'l'; key++ {
		d.registers = append(d.registers, &register{key: string(key)})
	}
	must(d.kv.Put(d.ctx, saltedKey, []byte("0")))
	must(d.Admin().SaltKey(d.ctx, &pb.SaltKeyRequest{Tenant: "t", Key: []byte(saltedKey), Stripes: 4}))
	for _, r := range d.registers {
		if err := d.write(d.ctx, r); err != nil {
			d.t.Fatal(err)
		}
	}
	d.WaitHealthy()
	d.Verify()
	for _, i := range random.Perm(d.Size()) {
		if len(d.lost) < 3 && d.NodeStatus(d.ID(i)).GetSystem() {
			d.lost = append(d.lost, i)
		} else {
			d.survivors = append(d.survivors, i)
		}
	}
	slices.SortFunc(d.survivors, func(a, b int) int { return int(d.ID(a)) - int(d.ID(b)) })
	// With three replicas, one partition is to keep its majority, and one a single copy.
	for n, p := range d.Partitions()[1:3] {
		from := slicex.Filter(p.Replicas, func(id uint64) bool { return slices.Contains(d.lost, d.Index(keyspace.NodeID(id))) })
		for j, i := range d.survivors[n:] {
			if !slices.Contains(p.Replicas, uint64(d.ID(i))) { // any layout will do, should the planner get in the way
				_ = testcluster.Finish(d.Admin().MovePartition(d.ctx, &pb.MovePartitionRequest{Partition: p.Id, From: from[j%len(from)], To: uint64(d.ID(i))}))
			}
		}
	}
}

// strike cuts one survivor off under writes, transactions, adds, splits and merges, and then cuts the power of the lost nodes.
func (d *disaster) strike(random *rand.Rand) {
	ctx, stop := context.WithCancel(d.ctx)
	var traffic sync.WaitGroup
	repeat := func(do func()) {
		traffic.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				do()
			}
		})
	}
	for _, r := range d.registers {
		repeat(func() { _ = d.write(ctx, r) })
	}
	repeat(func() { _, _ = d.kv.Txn().Increment("a-account", -1).Increment("k-account", 1).Commit(ctx) })
	repeat(func() { _ = d.kv.Add(ctx, saltedKey, 1) })
	var rearranged atomic.Int32
	admin := d.AdminAt(d.lost[0])
	repeat(func() {
		key := d.registers[rand.IntN(len(d.registers))].key
		if partitions, _ := admin.ListPartitions(ctx, new(pb.ListPartitionsRequest)); len(partitions.GetPartitions()) > 5 {
			pair := partitions.Partitions[rand.IntN(len(partitions.Partitions)-1):]
			_ = testcluster.Finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: pair[0].Id, Right: pair[1].Id}))
		} else {
			_ = testcluster.Finish(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Tenant: "t", Key: []byte(key)}))
		}
		rearranged.Add(1)
	})
	await := func(more int32) {
		until := rearranged.Load() + more
		d.Eventually("partitions are rearranged", func() bool { return rearranged.Load() >= until })
	}
	await(2 + random.Int32N(4))
	d.Isolate(d.survivors[random.IntN(len(d.survivors))])
	await(1 + random.Int32N(3))
	d.Crash(d.lost...)
	stop()
	traffic.Wait()
	d.Heal()
}

// recoverThroughCrashes cuts the power at each crash point, and runs the command again at any survivor.
func (d *disaster) recoverThroughCrashes(random *rand.Rand) (plan *pb.RecoveryPlan) {
	traps := map[string]*testcluster.Trap{}
	for _, point := range recovery.CrashPoints() {
		// The first survivor is spared its own points, or no coordinator would come to the one after them.
		if victims := d.survivors; point == "recover/halted-one" || point == "recover/rebuilt-first" {
			traps[point] = d.CrashAt(point, victims...)
		} else {
			traps[point] = d.CrashAt(point, victims[1:]...)
		}
	}
	var err error
	defer func() { d.t.Logf("the last call gave %v", err) }()
	d.Eventually("the recovery is done", func() bool {
		for _, i := range d.survivors {
			d.Restart(i)
		}
		var response *pb.RecoverResponse
		response, err = d.TryRecover(d.survivors[random.IntN(len(d.survivors))], true, d.lost...)
		plan = response.GetPlan()
		return response.GetStage() == pb.RecoverResponse_STAGE_DONE
	})
	for point, trap := range traps {
		if trap.Node() < 0 {
			d.t.Errorf("no node reached %s", point)
		}
	}
	return plan
}

func (d *disaster) check(plan *pb.RecoveryPlan) {
	for _, r := range d.registers {
		item, err := d.kv.Get(d.ctx, r.key)
		if errors.Is(err, client.ErrNotFound) {
			item.Value, err = []byte("0"), nil
		}
		if err != nil {
			d.t.Fatal(err)
		}
		if err := r.judge(plan, must(strconv.ParseInt(string(item.Value), 10, 64))); err != nil {
			d.t.Error(err)
		}
		before := r.version.Load()
		if err := d.write(d.ctx, r); err != nil || r.version.Load() <= before {
			d.t.Errorf("%s had version %d, and gets %d (%v)", r.key, before, r.version.Load(), err)
		}
	}
	// No intent is left to hold a key for good, and no add goes to a stripe that is never counted.
	must(d.kv.Txn().Put("a-account", nil).Put("k-account", nil).Commit(d.ctx))
	const adds = 8
	counted := must(d.kv.Increment(d.ctx, saltedKey, 1))
	for range adds {
		if err := d.kv.Add(d.ctx, saltedKey, 1); err != nil {
			d.t.Fatal(err)
		}
	}
	if now := must(d.kv.Increment(d.ctx, saltedKey, 1)); now <= counted+adds {
		d.t.Errorf("the counter went from %d to %d", counted, now)
	}
}

func TestRecoveryWithAPowerCutAtEveryCrashPoint(t *testing.T) {
	if slowdown == 1 {
		t.Parallel()
	}
	// With three replicas the system partition has no copy left, and with five every partition has two.
	for _, replicas := range []string{"3", "5"} {
		t.Run(replicas+" replicas", func(t *testing.T) {
			if slowdown == 1 {
				t.Parallel()
			}
			seed := rand.Uint64()
			t.Logf("the seed is %d", seed)
			random := rand.New(rand.NewPCG(seed, 1))
			ctx, cancel := context.WithTimeout(t.Context(), 5*testcluster.Timeout)
			defer cancel()
			c := testcluster.Start(t, 5, testcluster.Setting("replicas", replicas), testcluster.TornWrites(seed))
			d := &disaster{Cluster: c, t: t, ctx: ctx, kv: c.Client().Tenant("t")}
			d.prepare(random)
			d.strike(random)
			plan := d.recoverThroughCrashes(random)
			t.Logf("the plan was %v", plan)
			d.check(plan)
			c.Add()
			c.WaitHealthy()
			c.Verify()
		})
	}
}
