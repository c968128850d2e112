package txn

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A transaction that only reads takes intents once unloggedTries readings have started over.
	unloggedTries = 2
	// A key that expires within expiresSoon could do so during a reading, which no log entry would show.
	expiresSoon = time.Minute
)

var (
	changed = operation.Refusal(pb.Code_CODE_START_OVER, "the keys kept changing while they were read")
	notRead = operation.Refusal(pb.Code_CODE_UNREACHABLE, "a key's partition did not answer in time")
)

// readUnlogged reads the hottest partition as of one moment, between two readings of the others. If those
// agree, their keys were the same at that moment.
func (c *Coordinator) readUnlogged(ctx context.Context, p *plan) *pb.Result {
	readKeys := func(one *part) *peerpb.Op {
		return p.step(pb.Kind_KIND_READ_STEP, one, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_READ, Atomic: one == &p.own})
	}
	first, answers := c.read(ctx, p, p.others, readKeys)
	if first.Code != pb.Code_CODE_OK {
		return first
	}
	middle, _ := c.read(ctx, p, []*part{&p.own}, readKeys)
	if middle.Code != pb.Code_CODE_OK {
		return middle
	}
	if refusal := c.readAgain(ctx, p, answers); refusal != nil {
		return refusal
	}
	for _, place := range p.own.places {
		first.Results[place] = middle.Results[place]
	}
	return judge(p.op.Calls, first.Results)
}

// readAgain returns nil if the other parts' keys are still as they were in their first answers. A partition
// that was at rest is asked only for its mark, and for its keys only if that has moved.
func (c *Coordinator) readAgain(ctx context.Context, p *plan, first map[*part]*pb.Result) *pb.Result {
	soon := c.Clock.Now().Add(expiresSoon).UnixNano()
	for parts, marksWillDo := p.others, true; len(parts) > 0; marksWillDo = false {
		result, second := c.read(ctx, p, parts, func(one *part) *peerpb.Op {
			op := p.step(pb.Kind_KIND_READ_STEP, one, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_READ, Since: new(peerpb.ReadMark)})
			_ = op.Step.Since.UnmarshalVT(first[one].Value) // an empty mark matches no partition
			if marksWillDo && atRest(first[one], soon) {
				op.Calls, op.Step.Places = nil, nil
			}
			return op
		})
		if result.Code != pb.Code_CODE_OK {
			return result
		}
		parts = nil
		for one, after := range second {
			switch before, onlyMark := first[one], len(after.Results) == 0; {
			case onlyMark && !bytes.Equal(before.Value, after.Value):
				parts = append(parts, one)
			case !onlyMark && !slices.EqualFunc(before.Results, after.Results, sameKeyState):
				return changed
			}
		}
	}
	return nil
}

// atRest reports whether the keys of a part's answer can change only by a log entry, and whether none is likely.
func atRest(answer *pb.Result, soon int64) bool {
	return answer.Found && !slices.ContainsFunc(answer.Results, func(key *pb.Result) bool {
		return key.Found && key.ExpireTime != 0 && key.ExpireTime < soon
	})
}

func sameKeyState(a, b *pb.Result) bool {
	return a.Found == b.Found && a.Version == b.Version && a.ExpireTime == b.ExpireTime
}

// read reads some parts side by side. It returns what they give together, and each one's own answer. The
// first attempts need no goroutines, and nearly always succeed.
func (c *Coordinator) read(ctx context.Context, p *plan, parts []*part, stepOf func(*part) *peerpb.Op) (*pb.Result, map[*part]*pb.Result) {
	type answer struct {
		from   *part
		result *pb.Result
	}
	joined, timeout := newJoined(len(p.op.Calls)), time.NewTimer(stepTimeout)
	defer timeout.Stop()
	joined.answers = make(map[*part]*pb.Result, len(parts))
	var refused []*part
	for some := range slices.Chunk(parts, stepsAtOnce) {
		answers := make(chan answer, len(some))
		for _, one := range some {
			c.Attempt(stepOf(one), func(result *pb.Result) { answers <- answer{one, result} })
		}
		for range some {
			select {
			case a := <-answers:
				if operation.Final(a.result) || operation.Elsewhere(a.result) {
					joined.add(a.from, a.result)
				} else {
					refused = append(refused, a.from)
				}
			case <-timeout.C:
				return notRead, nil
			case <-ctx.Done():
				return closing, nil
			}
		}
	}
	if len(refused) > 0 && joined.refusal == nil {
		c.gather(ctx, joined, refused, stepOf)
	}
	return joined.result(), joined.answers
}

// judge returns the result of some gets and checks, given how each found its key.
func judge(calls []*peerpb.Op, keys []*pb.Result) *pb.Result {
	readBytes := 0
	for i, call := range calls {
		if !keys[i].Found {
			keys[i] = emptySlot
		}
		key := keys[i]
		if readBytes += len(key.Value); readBytes > operation.MaxTxnReadBytes {
			return operation.ReadsTooMuch(uint32(i))
		}
		if call.IfVersion != nil && *call.IfVersion != key.Version || call.IfExpireTime != nil && *call.IfExpireTime != key.ExpireTime {
			return &pb.Result{
				Code: pb.Code_CODE_VERSION_MISMATCH, Index: new(uint32(i)), Message: operation.Mismatch(call.GetIfVersion(), key.Version),
				Found: key.Found, Version: key.Version, ExpireTime: key.ExpireTime,
			}
		}
	}
	return &pb.Result{Results: keys}
}

// readUnderIntents tries once to carry out a transaction that only reads as one that writes.
func (c *Coordinator) readUnderIntents(ctx context.Context, p *plan) *pb.Result {
	result := c.commitReading(ctx, p, cmp.Or(p.op.Stamp, c.Clock.Now().UnixNano()))
	if result.Code == pb.Code_CODE_BAD_STAMP {
		result = c.commitReading(ctx, p, result.Stamp)
	}
	if operation.Final(result) || result.Code == pb.Code_CODE_BUCKETED { // only the sender can choose another decider
		return result
	}
	return asNotApplied(result)
}

// commitReading gives each try a number of its own, since it does no harm to read twice.
func (c *Coordinator) commitReading(ctx context.Context, p *plan, stamp int64) *pb.Result {
	op := &peerpb.Op{
		Kind: pb.Kind_KIND_TXN, Tenant: p.op.Tenant, Lane: p.op.Lane, Key: p.op.Key, Calls: p.op.Calls,
		Caller: p.op.Caller, Deadline: p.op.Deadline, Stamp: stamp, Counted: true,
	}
	defer c.Router.Number(op)()
	if p = newPlan(c.Router.Directory(), op); p.unlocated != "" {
		return located
	}
	return c.commit(ctx, p)
}
