package route

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var noLeader = wire.Refusal(pb.Code_CODE_MISROUTED, "the key's partition has no leader")

// Local is a node's own replicas, which its router reaches without the network.
type Local interface {
	Routes() []keyspace.Route
	Change(context.Context, *peerpb.ChangeRequest) *peerpb.ChangeResponse
}

// members is the network as a node sees it.
type members struct {
	Config
	local Local
}

var errDown = errors.New("it is down")

func (m *members) maps() []mapFetch {
	var fetches []mapFetch
	for node := range m.Peers.Addresses() {
		fetches = append(fetches, func(ctx context.Context) (*pb.MapResponse, error) { return m.fetchMap(ctx, node) })
	}
	return fetches
}

func (m *members) alive(node keyspace.NodeID) bool { return m.Peers.Alive(node) }
func (m *members) now() time.Time                  { return m.Clock.Now() }
func (m *members) heard(time.Time)                 {}
func (m *members) close()                          {}

func (m *members) conn(node keyspace.NodeID) (grpc.ClientConnInterface, error) {
	if !m.alive(node) {
		return nil, errDown
	}
	return m.Peers.Conn(node)
}

func (m *members) open(ctx context.Context, node keyspace.NodeID) (opStream, error) {
	conn, err := m.conn(node)
	if err != nil {
		return nil, err
	}
	return peerpb.NewForwardingClient(conn).Stream(ctx)
}

func (m *members) fetchMap(ctx context.Context, node keyspace.NodeID) (*pb.MapResponse, error) {
	if node == m.Self {
		response := new(pb.MapResponse)
		for _, route := range m.local.Routes() {
			response.Routes = append(response.Routes, route.Proto())
		}
		return response, nil
	}
	conn, err := m.conn(node)
	if err != nil {
		return nil, err
	}
	return peerpb.NewForwardingClient(conn).Map(ctx, new(pb.MapRequest))
}

// Forward makes one attempt at another node: the one given or, given 0, the leader by
// the directory. That node does not forward it again.
func (r *Router) Forward(op *pb.Op, to keyspace.NodeID, done func(*pb.Result)) {
	if route := r.Directory().Find(wire.Position(op)); to == 0 && route != nil {
		if to = route.Leader; !r.usablePeer(to) {
			to = r.AnyVoter(route) // its refusal will name the new leader
		}
	}
	if !r.usablePeer(to) {
		r.Refresh()
		done(noLeader)
		return
	}
	r.send(to, op, done)
}

func (r *Router) usablePeer(node keyspace.NodeID) bool {
	return node != r.members.Self && r.usable(node)
}

// AnyVoter returns one of a partition's voters on another node that seems alive, or 0.
func (r *Router) AnyVoter(route *keyspace.Route) keyspace.NodeID {
	n := len(route.Replicas)
	for i, first := 0, rand.IntN(max(n, 1)); i < n; i++ {
		if member := route.Replicas[(first+i)%n]; !member.Learner && r.usablePeer(member.Node) {
			return member.Node
		}
	}
	return 0
}

// ChangeAt takes a change to the leader of the partition that owns an address. It
// retries only while the change has certainly not been made.
func (r *Router) ChangeAt(ctx context.Context, address keyspace.Address, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	if !r.awaitWiring() {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER, Reason: "this node is stopping"}
	}
	began := r.uptime()
	for tries := 0; ; tries++ {
		route, err := r.Locate(ctx, address)
		if err == nil && uint64(route.ID) != request.Partition && r.refreshAndWait(ctx) {
			route, err = r.Locate(ctx, address)
		}
		if err != nil {
			return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER, Reason: err.Error()}
		}
		if uint64(route.ID) != request.Partition {
			reason := fmt.Sprintf("partition %d now owns what partition %d did", route.ID, request.Partition)
			return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_STALE, Reason: reason, Routes: []*pb.Route{route.Proto()}}
		}
		response := r.members.change(ctx, route.Leader, request)
		r.learnProtos(response.Routes)
		if response.Outcome != peerpb.ChangeResponse_OUTCOME_NOT_LEADER || r.uptime()-began > defaultPatience || !backOff(ctx, tries) {
			return response
		}
		r.Refresh()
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
		for sleep(ctx, time.Second) && m.alive(node) {
		}
		cancel()
	}()
	response, err := peerpb.NewPartitionsClient(conn).Change(ctx, request)
	if err != nil {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_UNKNOWN, Reason: fmt.Sprintf("node %d: %v", node, err)}
	}
	return response
}
