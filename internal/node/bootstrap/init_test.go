package bootstrap

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/node/datadir"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// dyingFounder answers the probe, and dies once it has been asked to found a cluster.
type dyingFounder struct {
	peerpb.UnimplementedMembershipServer
	server *grpc.Server
}

func (dyingFounder) Identify(context.Context, *peerpb.IdentifyRequest) (*peerpb.IdentifyResponse, error) {
	return new(peerpb.IdentifyResponse), nil
}

func (f dyingFounder) Found(context.Context, *peerpb.FoundRequest) (*pb.InitResponse, error) {
	f.server.Stop()
	return new(pb.InitResponse), nil
}

func TestAnInitThatLosesItsFounderHasAnUnknownOutcome(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	defer server.Stop()
	peerpb.RegisterMembershipServer(server, dyingFounder{server: server})
	go func() { _ = server.Serve(listener) }()

	b := &Bootstrap{Join: []string{listener.Addr().String()}, Dir: new(datadir.Dir)}
	if _, err := b.Init(t.Context(), &pb.InitRequest{}); status.Code(err) != codes.Unknown {
		t.Errorf("the init ended with %v; want an unknown outcome", err)
	}
}
