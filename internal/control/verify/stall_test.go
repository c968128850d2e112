package verify_test

import (
	"context"
	"slices"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestVerifyEndsWhenAReplicaIsUpButCutOffFromItsLeader(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	partition := c.Partitions()[0]
	leader := c.Index(keyspace.NodeID(partition.GetLeader()))
	c.Sever(leader, (leader+1)%3)

	ctx, cancel := context.WithTimeout(t.Context(), testcluster.Timeout)
	defer cancel()
	results, err := testcluster.Collect(c.AdminAt((leader+2)%3).Verify(ctx, &pb.VerifyRequest{}))
	if err != nil || !slices.ContainsFunc(results, func(r *pb.VerifyResponse) bool {
		return r.GetPartition() == partition.GetId() && r.GetVerdict() == pb.VerifyResponse_VERDICT_INCOMPLETE
	}) {
		t.Errorf("verify gave %v (error: %v); want partition %d to be incomplete", results, err, partition.GetId())
	}
}
