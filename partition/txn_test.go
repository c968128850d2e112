package partition

import (
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (l *lab) prepareOp(attempt *peerpb.Attempt, key string) *peerpb.Op {
	op := l.putOp(key, "")
	op.Kind, op.Calls = pb.Kind_KIND_WRITE_STEP, []*peerpb.Op{{Kind: pb.Kind_KIND_PUT, Key: op.Key}}
	op.Step = &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_PREPARE, Attempt: attempt}
	return op
}

// prepare lays an attempt's intent on a key.
func (l *lab) prepare(attempt *peerpb.Attempt, key string) {
	l.t.Helper()
	if result := l.do(l.prepareOp(attempt, key)); result.Code != pb.Code_CODE_OK {
		l.t.Fatalf("prepare %s: %v", key, result)
	}
}

// silentDeciders abort nothing.
type silentDeciders struct{ Deciders }

func (silentDeciders) Abort(*peerpb.Attempt, []keyspace.Address, bool) {}

func TestAPrepareThatWaitsPastItsDeadlineLaysNoIntent(t *testing.T) {
	l := startLab(t, 1)
	leader := l.leader("a")
	leader.SetDeciders(silentDeciders{})
	l.prepare(&peerpb.Attempt{Id: 1, Stamp: 1}, "a")
	late := l.prepareOp(&peerpb.Attempt{Id: 2, Stamp: 2}, "a")
	late.Deadline = time.Now().Add(20 * time.Millisecond).UnixNano()
	results := leader.submit(late)
	l.eventually("the deadline has passed", func() bool { return int64(leader.config.now().Add(-lockTick)) > late.Deadline })

	resolve := l.putOp("a", "")
	resolve.Kind = pb.Kind_KIND_WRITE_STEP
	resolve.Step = &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_RESOLVE, Endings: []*peerpb.Ending{{Address: []byte(address("a")), Attempt: 1}}}
	l.do(resolve)
	if result := l.await(results); result != waitedTooLong || leader.TxnStatus().Intents > 0 {
		t.Fatalf("the prepare gave %v, and there are %d intents", result, leader.TxnStatus().Intents)
	}
}

func TestAnAbandonedAttemptIsOneHoldWithAllItsIntents(t *testing.T) {
	l := startLab(t, 1)
	l.change("m", splitAt("m", 7))
	now := time.Now()
	attempt := func(id uint64, began, sent time.Duration) *peerpb.Attempt {
		return &peerpb.Attempt{Id: id, Decider: []byte(address("decider")), Began: now.Add(began).UnixNano(), Stamp: now.Add(sent).UnixNano()}
	}
	for _, key := range []string{"a", "b", "x"} {
		l.prepare(attempt(1, -2*time.Hour, -2*time.Hour), key)
	}
	l.prepare(attempt(2, 0, -2*time.Hour), "retried")
	l.prepare(attempt(3, 2*time.Hour, 0), "by a time that is ahead")

	holds, _ := l.leader("a").Abandoned(time.Hour)
	if len(holds) != 1 || !slices.Equal(slices.Sorted(slices.Values(holds[0].Intents)), []keyspace.Address{address("a"), address("b"), address("x")}) {
		t.Fatalf("the holds are %v", holds)
	}
}

func TestAPartitionWithAnIntentIsNeverAtRest(t *testing.T) {
	l := startLab(t, 1)
	read := func() *pb.Result {
		return l.do(&peerpb.Op{Kind: pb.Kind_KIND_READ_STEP, Tenant: "t", Key: []byte("a"), Step: &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_READ}})
	}
	l.eventually("the partition is at rest", func() bool { return read().Found })
	before := read()
	l.prepare(&peerpb.Attempt{Id: 1, Decider: []byte(address("decider"))}, "b")
	leader := l.leader("a")
	l.eventually("its last entry is old", func() bool { return leader.owner("a").state.Load().Time.Add(restTime) < leader.config.now() })
	if after := read(); after.Found || slices.Equal(after.Value, before.Value) {
		t.Fatalf("the partition answered %v, and then %v", before, after)
	}
}

func TestTheWritesThatWaitAtOnePartitionLeaveRoomForOthers(t *testing.T) {
	const shareBytes = 64 << 10
	node := &shared{config: &Config{Clock: clock.New(nil)}, queues: queueBudget{memoryBytes: oneQueueShare * shareBytes}}
	// fill returns how many writes of 1 KiB a partition lets wait.
	fill := func(id keyspace.PartitionID) (taken int) {
		l := &locks{core: &core{shared: node}, writes: node.queues.newQueue(id), changed: syncx.NewSignal()}
		l.running.Store(true) // so that nothing ends the waits
		for refused := false; !refused && taken < 1000; taken++ {
			l.wait(request{op: &peerpb.Op{Value: make([]byte, 1<<10)}, done: func(result *pb.Result) { refused = result == tooManyWaiting }})
		}
		return taken - 1
	}
	if first, second := fill(2), fill(3); first < 2 || first > shareBytes>>10 || second != first {
		t.Fatalf("one partition took %d writes, and the next %d", first, second)
	}
}
