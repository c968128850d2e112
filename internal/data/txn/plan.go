package txn

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// plan divides a transaction's calls among the partitions, as far as a directory knows them. The
// partitions check it, so a wrong one only costs another attempt.
type plan struct {
	op      *peerpb.Op
	decider keyspace.Address
	// own is the decider's part, which has no calls if the decider's key was moved to a lane just now.
	own    part
	others []*part
	// request is nil without a request_id. requestPart has the key that it is remembered at.
	request     *peerpb.TxnRequest
	requestPart *part
	// unlocated is an address whose partition the directory lacks. If it is set, the rest is not.
	unlocated keyspace.Address
}

// part is the calls of one partition.
type part struct {
	calls  []*peerpb.Op
	places []uint32
	// addresses has one for each call.
	addresses []keyspace.Address
}

func newPlan(directory keyspace.Directory, op *peerpb.Op) *plan {
	p := &plan{op: op, decider: operation.Address(op)}
	deciding := directory.Find(keyspace.Position{Address: p.decider})
	if deciding == nil {
		return &plan{op: op, unlocated: p.decider}
	}
	var parts map[keyspace.PartitionID]*part
	for i, call := range op.Calls {
		call, address := placed(directory, op, call)
		into := &p.own
		if !deciding.Range.Contains(address) {
			owner := directory.Find(keyspace.Position{Address: address})
			if owner == nil {
				return &plan{op: op, unlocated: address}
			}
			if parts == nil {
				parts = map[keyspace.PartitionID]*part{}
			}
			if into = parts[owner.ID]; into == nil {
				into = new(part)
				parts[owner.ID], p.others = into, append(p.others, into)
			}
		}
		into.calls, into.places, into.addresses = append(into.calls, call), append(into.places, uint32(i)), append(into.addresses, address)
		if op.RequestId != "" && p.request == nil && operation.IsWrite(call) {
			p.request, p.requestPart = &peerpb.TxnRequest{Address: []byte(address), Id: op.RequestId, Fingerprint: fingerprint(op)}, into
		}
	}
	return p
}

// placed returns a call with its key's lane, and its address.
func placed(directory keyspace.Directory, op, call *peerpb.Op) (*peerpb.Op, keyspace.Address) {
	address := operation.CallAddress(op, call)
	span := directory.SpanAt(keyspace.Position{Address: address})
	if span == nil {
		return call, address
	}
	call = call.CloneVT()
	call.Lane, call.VersionFloor = uint32(span.Lane(call.Key)), span.VersionFloor
	return call, operation.CallAddress(op, call)
}

// fingerprint tells apart different transactions that were given the same request_id. It is stored, so it
// is part of the disk format.
func fingerprint(op *peerpb.Op) []byte {
	hash := sha256.New()
	for _, c := range op.Calls {
		fmt.Fprintf(hash, "call %d %d %d %d %t%d %t%d %t%d %t%d %d %d ", c.Kind, c.Delta, c.Ttl, c.ExpireTime, c.Min != nil, c.GetMin(), c.Max != nil, c.GetMax(),
			c.IfVersion != nil, c.GetIfVersion(), c.IfExpireTime != nil, c.GetIfExpireTime(), len(c.Key), len(c.Value))
		hash.Write(c.Key)
		hash.Write(c.Value)
	}
	return hash.Sum(nil)[:16]
}

// step returns an operation that takes a part's calls to their partition.
func (p *plan) step(kind pb.Kind, of *part, step *peerpb.TxnStep) *peerpb.Op {
	if step.Places = of.places; of == p.requestPart {
		step.Request = p.request
	}
	op := &peerpb.Op{Kind: kind, Tenant: p.op.Tenant, Lane: p.op.Lane, Key: p.op.Key, Calls: of.calls, Step: step, Caller: p.op.Caller, Deadline: p.op.Deadline, Counted: p.op.Counted}
	if of != &p.own {
		op.Lane, op.Key = of.calls[0].Lane, of.calls[0].Key
	}
	return op
}

// decide returns the decider's step, which has the transaction's own number. The attempt is nil if there
// are no other parts.
func (p *plan) decide(attempt *peerpb.Attempt) *peerpb.Op {
	op := p.step(pb.Kind_KIND_WRITE_STEP, &p.own, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_DECIDE, Attempt: attempt})
	op.Step.ReadOnly = !slices.ContainsFunc(p.op.Calls, operation.IsWrite)
	op.Writer, op.Sequence, op.OpenBehind, op.Stamp = p.op.Writer, p.op.Sequence, p.op.OpenBehind, p.op.Stamp
	if attempt == nil {
		op.Step.Places = nil
	}
	return op
}

// intents returns the addresses at which an attempt lays intents.
func (p *plan) intents() (addresses []keyspace.Address) {
	for _, other := range p.others {
		addresses = append(addresses, other.addresses...)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// stepAt returns a step that carries no calls, for the owner of an address.
func stepAt(address []byte, step *peerpb.TxnStep) *peerpb.Op {
	tenant, lane, key := keyspace.Address(address).Decode()
	op := &peerpb.Op{Kind: pb.Kind_KIND_WRITE_STEP, Tenant: string(tenant), Lane: uint32(lane), Key: key, Step: step, Counted: true}
	if step.Kind == peerpb.TxnStep_KIND_LOOKUP {
		op.Kind = pb.Kind_KIND_READ_STEP
	}
	return op
}
