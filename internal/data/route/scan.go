package route

import (
	"bytes"
	"cmp"
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxScanSteps ends a page that has crossed many partitions and found little.
const maxScanSteps = 16

// Scan asks for the keys [Start, End) of a tenant. An empty End means no bound.
type Scan struct {
	Tenant            keyspace.Tenant
	Start, End        []byte
	Reverse, KeysOnly bool
	// Limit is the most items in a page; 0 means the default.
	Limit int
	// Caller names the client for which a node scans.
	Caller string
	// Uncounted keeps the scan out of heat and usage.
	Uncounted bool
}

// NewScan checks a tenant, which may be empty for the default one, and returns the scan of a prefix
// or else of the range from start to end.
func NewScan(tenant string, prefix, start, end []byte) (Scan, error) {
	tenant = cmp.Or(tenant, string(keyspace.DefaultTenant))
	from, to, err := operation.ScanBounds(prefix, start, end)
	return Scan{Tenant: keyspace.Tenant(tenant), Start: from, End: to}, cmp.Or(operation.CheckTenant(tenant), err)
}

func (s Scan) empty() bool { return len(s.End) > 0 && bytes.Compare(s.Start, s.End) >= 0 }

// Resume returns the scan that goes on from a key: its start or, in reverse, its end.
func (s Scan) Resume(key []byte) Scan {
	if s.Reverse {
		s.End = key
	} else {
		s.Start = key
	}
	return s
}

// Scan reads one page, and returns the scan of what remains, or nil. That names only
// keys, so it stays good however partitions are rearranged.
func (r *Router) Scan(ctx context.Context, s Scan) (page []*pb.Entry, rest *Scan, err error) {
	limit, room := cmp.Or(s.Limit, operation.DefaultScanItems), operation.MaxScanBytes
	for range maxScanSteps {
		if s.empty() {
			return page, nil, nil
		}
		part, err := r.scanStep(ctx, s, limit-len(page), room)
		if err == nil {
			part.Entries, err = r.sumSalted(ctx, s, part.Entries)
		}
		if err != nil {
			return nil, nil, err
		}
		if page = append(page, part.Entries...); !part.More {
			return page, nil, nil
		}
		s = s.Resume(bytes.Clone(part.Resume))
		if room -= part.SizeVT(); room <= 0 || len(page) >= limit {
			break
		}
	}
	return page, &s, nil
}

func (s Scan) op(lane keyspace.Lane, limit, limitBytes int) *peerpb.Op {
	return &peerpb.Op{Kind: pb.Kind_KIND_SCAN, Tenant: string(s.Tenant), Lane: uint32(lane), Key: s.Start, Caller: s.Caller, Counted: s.Uncounted, Scan: &pb.ScanOp{
		End: s.End, Reverse: s.Reverse, KeysOnly: s.KeysOnly, Limit: uint32(limit), LimitBytes: uint32(limitBytes),
	}}
}

// scanStep reads from where the scan stands: from one partition of lane 0, which stops at
// the edge of a span, or from the lanes of one span.
func (r *Router) scanStep(ctx context.Context, s Scan, limit, limitBytes int) (*pb.ScanResult, error) {
	for refusals := 0; ; refusals++ {
		op := s.op(0, limit, limitBytes)
		if span := r.Directory().SpanAt(operation.Position(op)); span != nil {
			return r.scanSpan(ctx, s, span, limit, limitBytes)
		}
		if refusals > 0 && !r.refreshAndWait(ctx) {
			return nil, Err(tooLate)
		}
		if result := r.DoAt(ctx, op); result.Code != pb.Code_CODE_BUCKETED {
			return cmp.Or(result.Scan, new(pb.ScanResult)), Err(result)
		}
	}
}

// sumSalted reads again, whole, the counters of which a scan found only the home's part.
func (r *Router) sumSalted(ctx context.Context, s Scan, entries []*pb.Entry) ([]*pb.Entry, error) {
	kept := entries[:0]
	for _, entry := range entries {
		if entry.Salt != nil {
			result := r.get(ctx, &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: string(s.Tenant), Key: entry.Key, MaxStaleness: linearizable, Caller: s.Caller})
			if err := Err(result); err != nil {
				return nil, err
			}
			if !result.Found {
				continue
			}
			if entry = (&pb.Entry{Key: entry.Key, Version: result.Version, ExpireTime: result.ExpireTime}); !s.KeysOnly {
				entry.Value = result.Value
			}
		}
		kept = append(kept, entry)
	}
	return kept, nil
}
