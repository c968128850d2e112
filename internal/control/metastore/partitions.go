package metastore

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// reservedIDs is how many partition ids one write reserves. A controller that stops skips the rest of them.
const reservedIDs = 32

// PartitionIDs hands out ids that have never been used. It reserves many at a time, so that a split
// seldom waits for the system partition. It is safe for concurrent use.
type PartitionIDs struct {
	Records Records

	mu        sync.Mutex           // held over the write
	last, end keyspace.PartitionID // the ids above last and up to end are reserved
}

// NewPartitionID returns the next id.
func (p *PartitionIDs) NewPartitionID(ctx context.Context) (keyspace.PartitionID, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last == p.end {
		result, err := p.Records.do(ctx, lastPartitionKey, &peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Delta: reservedIDs})
		if err != nil {
			return 0, err
		}
		p.end = keyspace.FirstPartition + keyspace.PartitionID(result.GetNumber())
		p.last = p.end - reservedIDs
	}
	p.last++
	return p.last, nil
}

// Descriptors returns the stored directory. It lags behind the partitions, and may list some that have
// been merged away. It is all that a new controller knows about a partition whose replicas are all
// down.
func (r Records) Descriptors(ctx context.Context) ([]keyspace.Descriptor, error) {
	records, err := list[pb.Descriptor](ctx, r, descriptorPrefix)
	return slicex.Map(records, keyspace.DescriptorFrom), err
}

// SetDescriptor stores a partition's descriptor.
func (r Records) SetDescriptor(ctx context.Context, d keyspace.Descriptor) error {
	_, err := r.put(ctx, numbered(descriptorPrefix, d.ID), d.Proto(), nil)
	return err
}

// DeleteDescriptor forgets a partition.
func (r Records) DeleteDescriptor(ctx context.Context, id keyspace.PartitionID) error {
	return r.delete(ctx, numbered(descriptorPrefix, id))
}

// Constraints returns the operators' constraints on boundaries and placements, which the planner must
// respect.
func (r Records) Constraints(ctx context.Context) ([]*peerpb.Constraint, error) {
	return list[peerpb.Constraint](ctx, r, constraintPrefix)
}

// SetConstraint replaces any constraint on the same boundary or partition.
func (r Records) SetConstraint(ctx context.Context, constraint *peerpb.Constraint) error {
	_, err := r.put(ctx, constraintKey(constraint), constraint, nil)
	return err
}

// DeleteConstraint removes any constraint on the same boundary or partition.
func (r Records) DeleteConstraint(ctx context.Context, constraint *peerpb.Constraint) error {
	return r.delete(ctx, constraintKey(constraint))
}

func constraintKey(constraint *peerpb.Constraint) string {
	if len(constraint.GetBoundary()) > 0 {
		// The key holds a hash, because an address can be longer than a key may be.
		return fmt.Sprintf("%sboundary/%x", constraintPrefix, sha256.Sum256(constraint.GetBoundary()))
	}
	return numbered(constraintPrefix+"partition/", constraint.GetPartition())
}
