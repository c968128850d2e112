package backup

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// bucketTimeout outlasts a merge or the last steps of a move, during which a partition refuses a new
	// span.
	bucketTimeout  = 30 * time.Second
	bucketInterval = 50 * time.Millisecond
)

func spansOf(tenant *pb.BackupTenant) (keyspace.Spans, error) {
	var spans keyspace.Spans
	for _, s := range tenant.GetSpans() {
		span := keyspace.Span{Range: keyspace.KeyRange(keyspace.Tenant(tenant.GetName()), 0, s.GetStart(), s.GetEnd()), Lanes: int(s.GetLanes()), ShardBy: string(s.GetShardBy())}
		if span.Empty() || span.Lanes < 1 || span.Lanes > keyspace.MaxLanes {
			return nil, fmt.Errorf("the span %s must hold some keys and have 1 to %d lanes", span.Range, keyspace.MaxLanes)
		}
		spans = append(spans, span)
	}
	return spans, nil
}

// bucketAll creates the current tenant's spans. A span that the tenant already has stays, since spans
// are never removed. It may come from an interrupted restore, or be the layout that an operator chose
// for this cluster.
func (r *restore) bucketAll(ctx context.Context, spans keyspace.Spans) error {
	differs := false
	for _, rest := range spans {
		for !rest.Empty() {
			made, err := r.bucketStart(ctx, rest)
			if err != nil {
				return fmt.Errorf("bucket %s: %w", rest.Range, err)
			}
			differs = differs || made.Lanes != rest.Lanes || made.ShardBy != rest.ShardBy
			rest.Start = made.End
		}
	}
	if differs {
		r.notes = append(r.notes, fmt.Sprintf("tenant %s keeps the lanes that it has in this cluster, which differ from the backup's", r.tenant))
	}
	return nil
}

// bucketStart returns the span that holds the start of the wanted one, and creates it if there is
// none. A new span ends early where its partition ends or another span begins.
func (r *restore) bucketStart(ctx context.Context, want keyspace.Span) (keyspace.Span, error) {
	ctx, cancel := context.WithTimeout(ctx, bucketTimeout)
	defer cancel()
	for {
		owner, err := r.Router.Locate(ctx, want.Start)
		if err != nil {
			return keyspace.Span{}, err
		}
		gap := want
		gap.Range = want.Intersect(owner.Range)
		if existing := owner.Spans.Within(gap.Range); len(existing) > 0 && existing[0].Contains(want.Start) {
			return existing[0], nil
		} else if len(existing) > 0 {
			gap.End = existing[0].Start
		}
		bucket := &peerpb.Bucket{Start: []byte(gap.Start), End: []byte(gap.End), Lanes: uint32(gap.Lanes), ShardBy: []byte(gap.ShardBy)}
		response := r.Router.ChangeAt(ctx, gap.Start, &peerpb.ChangeRequest{
			Partition: uint64(owner.ID), Epoch: uint64(owner.Epoch), Change: &peerpb.ChangeRequest_Bucket{Bucket: bucket},
		})
		if response.Outcome == peerpb.ChangeResponse_OUTCOME_DONE {
			return gap, nil
		}
		if !syncx.Sleep(ctx, bucketInterval) {
			return keyspace.Span{}, fmt.Errorf("partition %d: %s", owner.ID, response.Reason)
		}
	}
}
