package controller

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestOnlyWorkThatGetsNowhereStalls(t *testing.T) {
	copying := []placement.Step{{Action: placement.MoveReplica}}
	for name, test := range map[string]struct {
		at     func(second int) (left int, running []placement.Step)
		stalls bool
	}{
		"nothing happens": {func(int) (int, []placement.Step) { return 3, nil }, true},
		"one long copy":   {func(int) (int, []placement.Step) { return 3, copying }, false},
		"slow progress":   {func(second int) (int, []placement.Step) { return 100 - second/20, nil }, false},
		"a copy that keeps failing": {func(second int) (int, []placement.Step) {
			return 3, copying[:second/10%2]
		}, true},
	} {
		var watch stallWatch
		stalled := false
		for second := range 600 {
			left, running := test.at(second)
			stalled = watch.stalled(time.Unix(int64(second), 0), left, running) || stalled
		}
		if stalled != test.stalls {
			t.Errorf("%s: stalled is %t", name, stalled)
		}
	}
}

func TestWaitingForADrainThatCannotGoOnEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := clock.New(nil)
		links := transport.New(transport.Config{Node: 1, Clock: now})
		defer links.Close()
		c := newController(t.Context(), nil, Config{Node: 1, Clock: now, Linked: links.Alive})
		c.view.state = &peerpb.ClusterState{Members: []*peerpb.Member{{Id: 1}, {Id: 2, Draining: true}}}
		c.view.directory = newDirectory([]keyspace.Descriptor{{ID: 2, Epoch: 1, Range: keyspace.UserRange, Replicas: []keyspace.Replica{{Node: 1}, {Node: 2}}}})
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		err := c.Members.awaitEmpty(ctx, 2, false, func(*pb.Progress) {})
		if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "node 2 still has 1 replica") {
			t.Errorf("the wait ended with %v", err)
		}
	})
}
