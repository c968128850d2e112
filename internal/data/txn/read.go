package txn

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A transaction that only reads takes intents once unloggedTries readings have started over.
const unloggedTries = 2

var changed = operation.Refusal(pb.Code_CODE_START_OVER, "the keys kept changing while they were read")

// readUnlogged reads the hottest partition as of one moment, between two readings of the others. If those
// agree, their keys were the same at that moment.
func (c *Coordinator) readUnlogged(p *plan) *pb.Result {
	marks := map[*part]*peerpb.ReadMark{}
	read := func(parts []*part, each func(*part, *pb.Result)) *pb.Result {
		return c.gather(p, parts, func(one *part) *peerpb.Op {
			return p.step(pb.Kind_KIND_READ_STEP, one, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_READ, Atomic: one == &p.own, Since: marks[one]})
		}, each)
	}
	taken := map[*part]*peerpb.ReadMark{}
	first := read(p.others, func(one *part, result *pb.Result) {
		taken[one] = new(peerpb.ReadMark)
		_ = taken[one].UnmarshalVT(result.Value) // an empty mark matches no partition
	})
	if first.Code != pb.Code_CODE_OK {
		return first
	}
	middle := read([]*part{&p.own}, nil)
	if middle.Code != pb.Code_CODE_OK {
		return middle
	}
	marks = taken
	second := read(p.others, nil)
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
