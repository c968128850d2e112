package route

import (
	"bytes"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// scanSpan reads from all lanes of a span at once, as far as the scan lies in it.
func (r *Router) scanSpan(ctx context.Context, whole Scan, span *keyspace.Span, limit, limitBytes int) (*pb.ScanResult, error) {
	s, edge := clip(whole, span)
	lanes := span.LanesOf(s.Start, s.End)
	// Each lane is asked for its share and a margin. One that had more ends the step early.
	share := func(total, margin int) int { return min(total, 3*total/(2*len(lanes))+margin) }
	parts := make([]*pb.ScanResult, len(lanes))
	var reads errgroup.Group
	for i, lane := range lanes {
		reads.Go(func() error {
			result := r.DoAt(ctx, s.op(lane, share(limit, 6), share(limitBytes, 4<<10)))
			parts[i] = result.Scan
			return Err(result)
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	merged := mergeLanes(parts, s.Reverse, limit, limitBytes)
	if !merged.More && edge != nil {
		merged.More, merged.Resume = true, edge
	}
	return merged, nil
}

// clip returns the part of a scan that lies in the span where it stands, and the span's far
// edge if the scan goes on beyond it.
func clip(s Scan, span *keyspace.Span) (inside Scan, edge []byte) {
	start, end := span.Keys()
	if s.Reverse && bytes.Compare(start, s.Start) > 0 {
		s.Start, edge = start, start
	} else if !s.Reverse && len(end) > 0 && (len(s.End) == 0 || bytes.Compare(end, s.End) < 0) {
		s.End, edge = end, end
	}
	return s, edge
}

// mergeLanes puts the lanes' entries in order. It returns only those that come before where
// any lane stopped, since that lane's next key could lie anywhere beyond.
func mergeLanes(parts []*pb.ScanResult, reverse bool, limit, limitBytes int) *pb.ScanResult {
	order := bytes.Compare
	if reverse {
		order = func(a, b []byte) int { return bytes.Compare(b, a) }
	}
	merged := new(pb.ScanResult)
	var all []*pb.Entry
	for _, part := range parts {
		all = append(all, part.GetEntries()...)
		if part.GetMore() && (!merged.More || order(part.Resume, merged.Resume) < 0) {
			merged.More, merged.Resume = true, part.Resume
		}
	}
	slices.SortFunc(all, func(a, b *pb.Entry) int { return order(a.Key, b.Key) })
	for _, entry := range all {
		// Resume is the next start, which is not yet read, or the next end, which is.
		if merged.More && (bytes.Compare(entry.Key, merged.Resume) >= 0) != reverse {
			break
		}
		if len(merged.Entries) == limit || limitBytes <= 0 {
			if merged.More, merged.Resume = true, entry.Key; reverse {
				merged.Resume = append(slices.Clip(entry.Key), 0)
			}
			break
		}
		merged.Entries, limitBytes = append(merged.Entries, entry), limitBytes-entry.SizeVT()
	}
	return merged
}
