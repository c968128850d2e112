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
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type noPeers struct{ route.Peers }

func (noPeers) Addresses() map[keyspace.NodeID]string { return nil }

// ABORTED would promise that nothing was deleted. The scan that looks for keys first gets no answer either.
func TestATenantDeleteThatCannotFinishHasAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := route.New(route.Config{Self: 1, Peers: noPeers{}, Clock: clock.New(nil)}) // it reaches no node, so it times out
		router.SetLocal(nil, func(_ *peerpb.Op, done func(*pb.Result)) { done(&pb.Result{Code: pb.Code_CODE_UNREACHABLE}) }, nil)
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
