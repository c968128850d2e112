package operation

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// This file converts between the three messages of an operation, which op.proto describes.

// DecodePublic decodes a client's StreamRequest into one slab of operations, whose bytes and strings
// point into the request. It keeps only the fields of the public message. So a client cannot set
// what is for nodes, and nothing that this node does not understand travels any further.
func DecodePublic(request []byte) ([]*peerpb.Op, error) {
	var batch peerpb.EncodedBatch
	if err := batch.UnmarshalVTUnsafe(request); err != nil {
		return nil, err
	}
	slab, ops := make([]peerpb.Op, len(batch.Ops)), make([]*peerpb.Op, len(batch.Ops))
	for i, encoded := range batch.Ops {
		var p pb.Op
		if err := p.UnmarshalVTUnsafe(encoded); err != nil {
			return nil, err
		}
		fromPublic(&p, &slab[i])
		ops[i] = &slab[i]
	}
	return ops, nil
}

func fromPublic(p *pb.Op, op *peerpb.Op) {
	*op = peerpb.Op{
		Kind: p.Kind, Tenant: p.Tenant, Lane: p.Lane, Key: p.Key, Value: p.Value, RequestId: p.RequestId,
		Writer: p.Writer, Sequence: p.Sequence, OpenBehind: p.OpenBehind, Stamp: p.Stamp, Deadline: p.Deadline,
		Delta: p.Delta, Min: p.Min, Max: p.Max, IfVersion: p.IfVersion, IfExpireTime: p.IfExpireTime, Ttl: p.Ttl, ExpireTime: p.ExpireTime,
		MaxStaleness: p.MaxStaleness, KnownVersion: p.KnownVersion, Absorbed: p.Absorbed, Combined: p.Combined,
		VersionFloor: p.VersionFloor, Generation: p.Generation, Bulk: p.Bulk,
	}
	if s := p.Scan; s != nil {
		op.Scan = &pb.ScanOp{End: s.End, Reverse: s.Reverse, KeysOnly: s.KeysOnly, Limit: s.Limit, LimitBytes: s.LimitBytes}
	}
	if len(p.Calls) > 0 {
		slab := make([]peerpb.Op, len(p.Calls))
		op.Calls = make([]*peerpb.Op, len(p.Calls))
		for i, call := range p.Calls {
			fromPublic(call, &slab[i])
			op.Calls[i] = &slab[i]
		}
	}
}

// ToWrite sets a log's message to the part of an operation that apply reads.
func ToWrite(op *peerpb.Op, write *peerpb.Write) {
	*write = peerpb.Write{
		Kind: op.Kind, Tenant: op.Tenant, Lane: op.Lane, Key: op.Key, Value: op.Value, RequestId: op.RequestId,
		Writer: op.Writer, Sequence: op.Sequence, OpenBehind: op.OpenBehind, Stamp: op.Stamp,
		Delta: op.Delta, Min: op.Min, Max: op.Max, IfVersion: op.IfVersion, Ttl: op.Ttl, ExpireTime: op.ExpireTime,
		VersionFloor: op.VersionFloor, Generation: op.Generation, Salting: op.Salting, Canonical: op.Canonical, IfExpireTime: op.IfExpireTime, Step: op.Step,
	}
	if len(op.Calls) > 0 {
		slab := make([]peerpb.Write, len(op.Calls))
		write.Calls = make([]*peerpb.Write, len(op.Calls))
		for i, call := range op.Calls {
			ToWrite(call, &slab[i])
			write.Calls[i] = &slab[i]
		}
	}
}

// WriteAddress returns the address of a logged write's key.
func WriteAddress(write *peerpb.Write) keyspace.Address {
	return keyspace.Encode(keyspace.Tenant(write.Tenant), keyspace.Lane(write.Lane), write.Key)
}
