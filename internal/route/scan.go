package route

import (
	"bytes"
	"cmp"
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/wire"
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
	limit, room := cmp.Or(s.Limit, wire.DefaultScanItems), wire.MaxScanBytes
	for range maxScanSteps {
		if s.empty() {
			return page, nil, nil
		}
		result := r.Do(ctx, &pb.Op{Kind: pb.Kind_KIND_SCAN, Tenant: string(s.Tenant), Key: s.Start, Caller: s.Caller, Scan: &pb.ScanOp{
			End: s.End, Reverse: s.Reverse, KeysOnly: s.KeysOnly, Limit: uint32(limit - len(page)), LimitBytes: uint32(room),
		}})
		if err := Err(result); err != nil {
			return nil, nil, err
		}
		page = append(page, result.Scan.GetEntries()...)
		if !result.Scan.GetMore() {
			return page, nil, nil
		}
		s = s.Resume(bytes.Clone(result.Scan.Resume))
		if room -= result.Scan.SizeVT(); room <= 0 || len(page) >= limit {
			break
		}
	}
	return page, &s, nil
}
