package txn

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A transaction that only reads takes intents once unloggedTries readings have started over.
const unloggedTries = 2

var (
	changed = operation.Refusal(pb.Code_CODE_START_OVER, "the keys kept changing while they were read")
	notRead = operation.Refusal(pb.Code_CODE_UNREACHABLE, "a key's partition did not answer in time")
)

// readUnlogged reads the hottest partition as of one moment, between two readings of the others. If those
// agree, their keys were the same at that moment.
func (c *Coordinator) readUnlogged(p *plan) *pb.Result {
	marks := make(map[*part][]byte, len(p.others))
	first := c.read(p, p.others, nil, marks)
	if first.Code != pb.Code_CODE_OK {
		return first
	}
	middle := c.read(p, []*part{&p.own}, nil, nil)
	if middle.Code != pb.Code_CODE_OK {
		return middle
	}
	second := c.read(p, p.others, marks, nil)
	if second.Code != pb.Code_CODE_OK {
		return second
	}
	for i, before := range first.Results {
		if after := second.Results[i]; before.Found != after.Found || before.Version != after.Version || before.ExpireTime != after.ExpireTime {
			return changed
		}
	}
	for _, place := range p.own.places {
		first.Results[place] = middle.Results[place]
	}
	return judge(p.op.Calls, first.Results)
}

// read reads some parts side by side. Each is checked against its mark in since, and leaves its own in
// marks; either may be nil. The first attempts need no goroutines, and nearly always succeed.
func (c *Coordinator) read(p *plan, parts []*part, since, marks map[*part][]byte) *pb.Result {
	stepOf := func(one *part) *peerpb.Op {
		step := &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_READ, Atomic: one == &p.own}
		if since != nil {
			step.Since = new(peerpb.ReadMark)
			_ = step.Since.UnmarshalVT(since[one]) // an empty mark matches no partition
		}
		return p.step(pb.Kind_KIND_READ_STEP, one, step)
	}
	type answer struct {
		from   *part
		result *pb.Result
	}
	joined, timeout := newJoined(len(p.op.Calls)), time.NewTimer(stepTimeout)
	defer timeout.Stop()
	joined.marks = marks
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
				return notRead
			case <-c.ctx.Done():
				return closing
			}
		}
	}
	if len(refused) > 0 && joined.refusal == nil {
		c.gather(joined, refused, stepOf)
	}
	return joined.result()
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

// readUnderIntents carries a transaction that only reads out as one that writes, which this node numbers.
func (c *Coordinator) readUnderIntents(op *peerpb.Op) *pb.Result {
	ctx, cancel := context.WithTimeout(c.ctx, stepTimeout)
	defer cancel()
	result := c.Router.Do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_TXN, Tenant: op.Tenant, Calls: op.Calls, Caller: op.Caller, Counted: true})
	if !operation.Final(result) {
		return asNotApplied(result)
	}
	return result
}
