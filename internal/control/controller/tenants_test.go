package controller

import (
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ABORTED would promise that nothing was deleted.
func TestATenantDeleteThatCannotFinishHasAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := route.New(route.Config{Self: 1}) // it reaches no node, so it times out
		defer router.Close()
		c := newController(t.Context(), nil, Config{Clock: clock.New(nil), Router: router})
		c.view.directory = newDirectory([]keyspace.Descriptor{{ID: keyspace.FirstPartition, Epoch: 1, Range: keyspace.UserRange}})
		close(c.term.warm)

		err := c.Tenants.Delete(t.Context(), "shop", func(*pb.Progress) {})
		if status.Code(err) != codes.Unknown || !strings.Contains(err.Error(), "run the command again") {
			t.Errorf("the delete ended with %v; want an unknown outcome, and what to do", err)
		}
	})
}
