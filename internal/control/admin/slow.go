package admin

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/slow"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	defaultSlowWindow              = 15 * time.Minute
	defaultSlowCalls, maxSlowCalls = 20, 1000
	// slowTimeout is how long a node gets to send its slow calls.
	slowTimeout = 2 * time.Second
)

// Slow asks every node itself, so it needs no controller. A member that asks gets this node's calls alone.
func (s *Server) Slow(ctx context.Context, request *pb.SlowRequest) (*pb.SlowResponse, error) {
	if err := s.forwarder.checkCluster(ctx); err != nil {
		return nil, err
	}
	window, limit := defaultSlowWindow, cmp.Or(request.GetLimit(), defaultSlowCalls)
	if request.GetWindow() != nil {
		window = request.GetWindow().AsDuration()
	}
	if window <= 0 || window > slow.LongestWindow {
		return nil, status.Errorf(codes.InvalidArgument, "cannot look back %s; the time must be above 0 and at most 24h", window)
	}
	if limit > maxSlowCalls {
		return nil, status.Errorf(codes.InvalidArgument, "the limit is %d; it must be at most %d", limit, maxSlowCalls)
	}
	response := &pb.SlowResponse{Threshold: durationpb.New(slow.Threshold), Calls: s.config.SlowCalls(window, int(limit), s.config.Agent.Settings().RedactKeys)}
	if !s.forwarder.fromMember(ctx) {
		slowPeers{s.config.Transport}.addCalls(ctx, request, response)
	}
	slices.SortFunc(response.Calls, func(a, b *pb.SlowCall) int {
		return cmp.Compare(b.GetDuration().AsDuration(), a.GetDuration().AsDuration())
	})
	response.Calls = response.Calls[:min(len(response.Calls), int(limit))]
	return response, nil
}

// slowPeers asks the other nodes for their slow calls.
type slowPeers struct{ transport *transport.Transport }

func (p slowPeers) addCalls(ctx context.Context, request *pb.SlowRequest, response *pb.SlowResponse) {
	ctx, cancel := context.WithTimeout(ctx, slowTimeout)
	defer cancel()
	peers := p.transport.Peers()
	answers := make([]*pb.SlowResponse, len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		asking.Go(func() { answers[i] = p.callsOf(ctx, peer.Node, request) })
	}
	asking.Wait()
	for i, answer := range answers {
		if response.Calls = append(response.Calls, answer.GetCalls()...); answer == nil {
			response.MissingNodes = append(response.MissingNodes, uint64(peers[i].Node))
		}
	}
}

// callsOf returns nil if a node does not answer, or is of a release that keeps no slow calls.
func (p slowPeers) callsOf(ctx context.Context, node keyspace.NodeID, request *pb.SlowRequest) *pb.SlowResponse {
	conn, err := p.transport.Conn(node)
	if err != nil {
		return nil
	}
	answer, _ := pb.NewAdminClient(conn).Slow(ctx, request)
	return answer
}
