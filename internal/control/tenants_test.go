package control

import (
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/executor"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ABORTED would promise that nothing was deleted.
func TestATenantDeleteThatCannotFinishHasAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := route.New(route.Config{Self: 1}) // it reaches no node, so it runs out of patience
		defer router.Close()
		c := &Controller{
			ctx: t.Context(), agent: &Agent{config: Config{Router: router}}, loop: executor.New(t.Context(), nil, nil),
			catalog: newCatalog([]keyspace.Descriptor{{ID: keyspace.FirstPartition, Epoch: 1, Range: keyspace.UserRange}}),
			warm:    make(chan struct{}), orders: make(chan struct{}, maxOrders),
		}
		close(c.warm)

		err := c.DeleteTenant(t.Context(), "shop", func(*pb.Progress) {})
		if status.Code(err) != codes.Unknown || !strings.Contains(err.Error(), "run the command again") {
			t.Errorf("the delete ended with %v; want an unknown outcome, and what to do", err)
		}
	})
}
