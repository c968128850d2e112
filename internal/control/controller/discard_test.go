package controller_test

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Rebuilding the left half alone would leave the right one diverged, and call it mended.
func TestAReplicaIsNotDiscardedIfItSplitSinceItWasCompared(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	controller := c.Controller()
	other := c.ID((controller + 1) % 3)
	known, err := pb.NewRoutingClient(c.Conn(controller)).Map(t.Context(), &pb.MapRequest{})
	must(t, err)
	compared := known.Routes[slices.IndexFunc(known.Routes, func(r *pb.Route) bool {
		return keyspace.PartitionID(r.Partition.Id) != keyspace.SystemPartition
	})].Partition
	c.Split("default", "m")

	asPeer := metadata.AppendToOutgoingContext(t.Context(), rpc.ClusterHeader, known.ClusterId,
		"heatsink-from", fmt.Sprint(other), "heatsink-to", fmt.Sprint(c.ID(controller)), "heatsink-build", version.This.Header())
	_, err = peerpb.NewControlClient(c.Conn(controller)).Discard(asPeer, &peerpb.DiscardRequest{Partition: compared, Node: uint64(other)})
	testcluster.WantCode(t, err, codes.FailedPrecondition, "changed since")
}
