package route

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// counter is a partition with one counter, which answers after a millisecond.
type counter struct {
	mu      sync.Mutex
	value   int64
	applied map[uint64]*pb.Result
	// held has each value that the counter was left at, and sent each attempt.
	held []int64
	sent []*peerpb.Op
	// trouble, if set, may answer an attempt instead. It calls apply if the attempt takes effect.
	trouble func(op *peerpb.Op, apply func()) *pb.Result
}

func (c *counter) attempt(op *peerpb.Op, done func(*pb.Result)) {
	time.AfterFunc(time.Millisecond, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.sent = append(c.sent, op); c.trouble != nil {
			if result := c.trouble(op, func() { c.apply(op) }); result != nil {
				done(result)
				return
			}
		}
		done(c.apply(op))
	})
}

func (c *counter) apply(op *peerpb.Op) *pb.Result {
	if c.applied[op.Sequence] == nil {
		if operation.CheckOp(op.CloneVT()) != nil {
			return &pb.Result{Code: pb.Code_CODE_INVALID}
		}
		result := &pb.Result{Code: pb.Code_CODE_OUT_OF_RANGE, Number: c.value}
		if fits(c.value, op) {
			c.value += op.Delta
			result, c.held = &pb.Result{Number: c.value}, append(c.held, c.value)
		}
		c.applied[op.Sequence] = result
	}
	return c.applied[op.Sequence]
}

func fits(value int64, op *peerpb.Op) bool {
	return (op.Min == nil || value+op.Delta >= *op.Min) && (op.Max == nil || value+op.Delta <= *op.Max)
}

func increment(delta int64, low, high *int64) *peerpb.Op {
	return &peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Tenant: "t", Key: []byte("k"), Delta: delta, Min: low, Max: high}
}

func (c *counter) client(t *testing.T) *Router {
	c.applied, c.held = map[uint64]*pb.Result{}, []int64{c.value}
	r := routerWith(t, c.attempt)
	r.Forwarder = nil
	r.links.takesCombined.Store(true)
	return r
}

// doAll makes the calls at once, and returns their results in order.
func (c *counter) doAll(t *testing.T, ops []*peerpb.Op) []*pb.Result {
	results := make([]*pb.Result, len(ops))
	synctest.Test(t, func(t *testing.T) {
		r := c.client(t)
		var callers sync.WaitGroup
		for i, op := range ops {
			callers.Go(func() { results[i] = r.Do(t.Context(), op.CloneVT()) })
			synctest.Wait()
		}
		callers.Wait()
		if synctest.Wait(); len(r.increments.kinds) > 0 {
			t.Errorf("%v is left over", r.increments.kinds)
		}
	})
	return results
}

func TestCombinedIncrementsGetTheResultsOfSomeOrder(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		c, sign := &counter{value: rapid.Int64Range(-30, 30).Draw(t, "value")}, rapid.SampledFrom([]int64{1, -1}).Draw(t, "sign")
		low, high := rapid.Ptr(rapid.Int64Range(-20, 0), true).Draw(t, "min"), rapid.Ptr(rapid.Int64Range(0, 20), true).Draw(t, "max")
		var ops []*peerpb.Op
		for _, size := range rapid.SliceOfN(rapid.Int64Range(1, 5), 1, 20).Draw(t, "sizes") {
			ops = append(ops, increment(sign*size, low, high))
		}
		value := c.value
		results := c.doAll(outer, ops)

		// The counter moves one way, so the applied increments must form one chain from its first value to its last.
		from, applied := map[int64]int64{}, 0
		for i, result := range results {
			switch op := ops[i]; {
			case result.Code == pb.Code_CODE_OK && fits(result.Number-op.Delta, op):
				from[result.Number-op.Delta], applied = result.Number, applied+1
			case result.Code == pb.Code_CODE_OUT_OF_RANGE && !fits(result.Number, op) && slices.Contains(c.held, result.Number):
			default:
				t.Fatalf("%v got %v", op, result)
			}
		}
		for range applied {
			next, found := from[value]
			if !found {
				t.Fatalf("no increment found the counter at %d: %v", value, results)
			}
			value = next
		}
		if value != c.value {
			t.Fatalf("the results end at %d, and the counter at %d", value, c.value)
		}
	})
}

func TestWaitingIncrementsTravelAsOne(t *testing.T) {
	const calls = 100
	once := func(answer func(apply func()) *pb.Result) func(*peerpb.Op, func()) *pb.Result {
		happened := false
		return func(op *peerpb.Op, apply func()) *pb.Result {
			if !op.Combined || happened {
				return nil
			}
			happened = true
			return answer(apply)
		}
	}
	named := increment(1, nil, nil)
	named.RequestId = "id"
	for name, c := range map[string]struct {
		op       *peerpb.Op
		trouble  func(*peerpb.Op, func()) *pb.Result
		attempts int
		value    int64
	}{
		"applied":            {increment(1, nil, nil), nil, incrementsUnderWay + 1, calls},
		"sold out":           {increment(-1, new(int64), nil), nil, incrementsUnderWay + 1, 0},
		"with request ids":   {named, nil, calls, calls},
		"refused by a limit": {increment(1, nil, nil), once(func(func()) *pb.Result { return operation.Separate }), calls + 1, calls},
		"with a lost reply": {increment(1, nil, nil), once(func(apply func()) *pb.Result {
			apply()
			return &pb.Result{Code: pb.Code_CODE_UNKNOWN}
		}), incrementsUnderWay + 2, calls},
	} {
		partition := &counter{trouble: c.trouble}
		for _, result := range partition.doAll(t, slices.Repeat([]*peerpb.Op{c.op}, calls)) {
			if !operation.Final(result) || result.Message != "" && result.Message != operation.PassesBound(0, -1, "min") {
				t.Errorf("%s: got %v", name, result)
			}
		}
		if len(partition.sent) != c.attempts || partition.value != c.value {
			t.Errorf("%s: %d attempts left the counter at %d", name, len(partition.sent), partition.value)
		}
	}
}

func TestAnIncrementThatGivesUpIsLeftOutOrInDoubt(t *testing.T) {
	for timeout, want := range map[time.Duration]pb.Code{500 * time.Microsecond: pb.Code_CODE_UNREACHABLE, 1500 * time.Microsecond: pb.Code_CODE_UNKNOWN} {
		synctest.Test(t, func(t *testing.T) {
			c := new(counter)
			r := c.client(t)
			var others sync.WaitGroup
			for range 5 {
				others.Go(func() { r.Do(t.Context(), increment(1, nil, nil)) })
			}
			synctest.Wait()
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			got := r.Do(ctx, increment(100, nil, nil))
			if others.Wait(); got.Code != want || (c.value == 5) != (want == pb.Code_CODE_UNREACHABLE) {
				t.Errorf("after %s it got %v, and the counter is %d", timeout, got, c.value)
			}
		})
	}
}

func TestASumInDoubtIsSettledThoughALimitHasNoRoomForIt(t *testing.T) {
	const calls = 10
	lost := false
	c := &counter{trouble: func(op *peerpb.Op, apply func()) *pb.Result {
		switch {
		case !op.Combined:
			return nil
		case lost:
			return operation.Separate
		}
		lost = true
		apply()
		return &pb.Result{Code: pb.Code_CODE_UNKNOWN}
	}}
	for i, result := range c.doAll(t, slices.Repeat([]*peerpb.Op{increment(1, nil, nil)}, calls)) {
		if result.Code != pb.Code_CODE_OK || i >= incrementsUnderWay && result.Number != int64(i+1) {
			t.Errorf("increment %d got %v", i, result)
		}
	}
	if c.value != calls {
		t.Errorf("the counter is %d", c.value)
	}
}
