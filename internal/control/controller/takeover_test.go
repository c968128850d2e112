package controller

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// No node can report to a controller that is still reading its records.
func TestASlowTakeOverIsNotHeldAgainstTheNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := route.New(route.Config{Self: 1, Peers: noPeers{}, Clock: clock.New(nil)})
		router.SetLocal(nil, func(op *peerpb.Op, done func(*pb.Result)) { // an empty partition that is slow
			result := &pb.Result{Version: 1}
			if op.Kind == pb.Kind_KIND_SCAN {
				result.Scan = new(pb.ScanResult)
			} else if !operation.IsWrite(op) {
				result.Version = 0
			}
			time.AfterFunc(900*time.Millisecond, func() { done(result) })
		}, route.NewHotKeys(route.HotKeysConfig{Now: time.Now}))
		defer router.Close()
		router.Learn(keyspace.Route{Descriptor: keyspace.Descriptor{ID: keyspace.SystemPartition, Epoch: 1, Range: keyspace.SystemRange}, Leader: 1})

		ctx, stop := context.WithCancelCause(t.Context())
		defer stop(nil)
		began := time.Now()
		c, err := TakeOver(ctx, stop, Config{
			Node: 1, Clock: clock.New(nil), Router: router, Logger: slog.New(slog.DiscardHandler),
			Linked: func(keyspace.NodeID) bool { return true }, Adopt: func(*peerpb.ClusterState) {},
			Push:       func(context.Context, keyspace.NodeID, *peerpb.PushRequest) {},
			LocalState: func() *peerpb.ClusterState { return &peerpb.ClusterState{Members: []*peerpb.Member{{Id: 1}, {Id: 2}}} },
		}, 2)
		if took := time.Since(began); err != nil || took <= downAfter {
			t.Fatalf("taking over took %s and gave %v", took, err)
		}
		if events := c.Members.noteOutages(); len(events) > 0 {
			t.Errorf("before any node could report, the controller says %v", events)
		}

		running := make(chan struct{})
		go func() { c.Run(); close(running) }()
		began = time.Now()
		if <-c.term.warm; time.Since(began) < warmUpTime {
			t.Errorf("the controller waited %s for the first reports, want %s", time.Since(began), warmUpTime)
		}
		stop(nil)
		<-running
	})
}
