package route

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ChangeAt takes a change to the leader of the partition that owns an address. It
// retries only while the change has certainly not been made.
func (f *Forwarder) ChangeAt(ctx context.Context, address keyspace.Address, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	if !f.life.awaitWiring() {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER, Reason: "this node is stopping"}
	}
	began := f.life.uptime()
	for tries := 0; ; tries++ {
		route, err := f.locator.Locate(ctx, address)
		if err == nil && uint64(route.ID) != request.Partition && f.locator.refreshAndWait(ctx) {
			route, err = f.locator.Locate(ctx, address)
		}
		if err != nil {
			return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER, Reason: err.Error()}
		}
		if uint64(route.ID) != request.Partition {
			reason := fmt.Sprintf("partition %d now owns what partition %d did", route.ID, request.Partition)
			return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_STALE, Reason: reason, Routes: []*pb.Route{route.Proto()}}
		}
		response := f.members.change(ctx, route.Leader, request)
		f.locator.learnProtos(response.Routes)
		if response.Outcome != peerpb.ChangeResponse_OUTCOME_NOT_LEADER || f.life.uptime()-began > defaultTimeout || !backOff(ctx, tries) {
			return response
		}
		f.locator.Refresh()
	}
}

func (m *members) change(ctx context.Context, node keyspace.NodeID, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	if node == m.Self {
		return m.local.Change(ctx, request)
	}
	conn, err := m.conn(node)
	if err != nil {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER, Reason: fmt.Sprintf("node %d: %v", node, err)}
	}
	// A paused node would hold the call until the context ends.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for syncx.Sleep(ctx, time.Second) && m.alive(node) {
		}
		cancel()
	}()
	response, err := peerpb.NewPartitionsClient(conn).Change(ctx, request)
	if err != nil {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_UNKNOWN, Reason: fmt.Sprintf("node %d: %v", node, err)}
	}
	return response
}
