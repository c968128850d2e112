package hotspot

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Request is one operation that a node served.
type Request struct {
	Partition keyspace.PartitionID
	Address   keyspace.Address
	Kind      pb.Kind
	// Bytes is the size of what was read or written.
	Bytes int
	// Count is at least 1. It is more for an operation that stands for others that were
	// collapsed, cached or summed. Absorbed is how many of those never reached this node.
	Count, Absorbed int
	Caller          string
	// ScanEnd is set for a scan, which read from Address up to ScanEnd.
	ScanEnd keyspace.Address

	// Key is set for a request to a stripe. It is the counter's own key, which the load is
	// credited to instead of Address.
	Key keyspace.Address
	// Part marks one of several operations behind one call, such as the read of a stripe. It
	// counts towards its node and its partition, but not towards any key.
	Part bool
	// Absent marks a read that found nothing.
	Absent bool
	// Conflict marks a write whose if_version failed.
	Conflict bool
	// Bulk marks a write of a bulk load, which is never taken for a sequence.
	Bulk bool
}

// units is the request's heat, in whole operations.
func (r *Request) units() uint64 { return uint64(max(r.Count, 1) + max(r.Bytes, 0)/bytesPerOp) }

func (r *Request) counts(weight float32) counts {
	count := max(r.Count, 1)
	ops, bytes := float32(count)*weight, float32(max(r.Bytes, 0))*weight
	absorbed := float32(min(max(r.Absorbed, 0), count)) * weight
	switch {
	case r.Kind == pb.Kind_KIND_GET || r.Kind == pb.Kind_KIND_SCAN:
		return counts{reads: ops, readBytes: bytes, absorbed: absorbed}
	case r.Kind == pb.Kind_KIND_ADD:
		return counts{writes: ops, adds: ops, summed: absorbed, writeBytes: bytes}
	case r.Conflict:
		return counts{writes: ops, conflicts: ops, writeBytes: bytes}
	default:
		return counts{writes: ops, summed: absorbed, writeBytes: bytes}
	}
}
