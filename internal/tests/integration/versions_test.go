package integration

import (
	"errors"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestTheHighestVersionFloorLeavesANeighboursSpansUsable(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1)
	routing := pb.NewRoutingClient(c.Conn(0))
	c.Eventually("the write is taken", func() bool {
		known, noMap := routing.Map(t.Context(), new(pb.MapRequest))
		stream, err := routing.Stream(t.Context())
		if err == nil {
			err = errors.Join(noMap, stream.Send(&pb.StreamRequest{Ops: []*pb.Op{{
				Kind: pb.Kind_KIND_PUT, Tenant: "greedy", Key: []byte("k"), Writer: 1, Sequence: 1,
				Stamp: known.GetTime(), VersionFloor: operation.MaxVersionFloor(time.Unix(0, known.GetTime())),
			}}}), stream.CloseSend())
		}
		responses, err := testcluster.Collect(stream, err)
		if err != nil {
			t.Fatal(err)
		}
		return responses[0].Results[0].Code == pb.Code_CODE_OK
	})

	if _, err := c.Admin().CreateTenant(t.Context(), &pb.CreateTenantRequest{Tenant: "neighbour", Layout: pb.CreateTenantRequest_LAYOUT_HASH}); err != nil {
		t.Fatal(err)
	}
	if version, err := c.Client().Tenant("neighbour").Put(t.Context(), "k", nil); err != nil || version < 1<<50 {
		t.Errorf("the neighbour's put gives version %d and %v", version, err)
	}
}
