package partition

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
)

// Register adds the Partitions service to a server.
func (h *Host) Register(server grpc.ServiceRegistrar) {
	peerpb.RegisterPartitionsServer(server, service{host: h, transport: h.config.Transport})
}

// service takes the calls of other nodes to a host.
type service struct {
	peerpb.UnimplementedPartitionsServer
	host      *Host
	transport *transport.Transport
}

func (s service) Change(ctx context.Context, request *peerpb.ChangeRequest) (*peerpb.ChangeResponse, error) {
	if _, err := s.transport.Caller(ctx); err != nil {
		return nil, err
	}
	return s.host.Change(ctx, request), nil
}

func (s service) Inspect(ctx context.Context, request *peerpb.InspectRequest) (*peerpb.InspectResponse, error) {
	if _, err := s.transport.Caller(ctx); err != nil {
		return nil, err
	}
	return s.host.Inspect(ctx, request), nil
}

// Copy does its work on a goroutine of the host's, which keeps the store open meanwhile.
func (s service) Copy(ctx context.Context, request *peerpb.CopyRequest) (*peerpb.CopyResponse, error) {
	if _, err := s.transport.Caller(ctx); err != nil {
		return nil, err
	}
	var index keyspace.Index
	errs := make(chan error, 1)
	if !s.host.tasks.Spawn(func() {
		var err error
		index, err = s.host.copyForLeader(ctx, request)
		errs <- err
	}) {
		return nil, status.Error(codes.Unavailable, "this node is stopping")
	}
	if err := <-errs; err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &peerpb.CopyResponse{Index: uint64(index)}, nil
}

// Snapshot does its work on a goroutine of the host's. Returning from here is the only
// way to end a Recv, which it does when the sender goes quiet or the host closes.
func (s service) Snapshot(stream peerpb.Partitions_SnapshotServer) error {
	from, err := s.transport.Caller(stream.Context())
	if err != nil {
		return err
	}
	alive, cancel := s.host.streams.WhileAlive(s.host.tasks.Context(), from)
	defer cancel()
	errs := make(chan error, 1)
	s.host.tasks.Spawn(func() { errs <- s.host.installer.receive(stream) })
	select {
	case err := <-errs:
		if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		return nil
	case <-alive.Done():
		return status.Error(codes.Unavailable, "the sender went quiet, or this node is stopping")
	}
}

// Pin keeps a checkpoint for as long as its stream lasts.
// gRPC's keepalive ends the stream if the caller's node is gone.
func (s service) Pin(stream peerpb.Partitions_PinServer) error {
	if _, err := s.transport.Caller(stream.Context()); err != nil {
		return err
	}
	session, err := s.host.checkpoints.Open(stream.Context())
	if err != nil {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		reply, err := session.Ask(request)
		if err != nil {
			return status.Error(codes.Aborted, err.Error())
		}
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
}
