package partition

import (
	"bytes"
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Register adds the Partitions service to a server.
func (h *Host) Register(server grpc.ServiceRegistrar) {
	peerpb.RegisterPartitionsServer(server, service{host: h})
}

type service struct {
	peerpb.UnimplementedPartitionsServer
	host *Host
}

func (s service) Change(ctx context.Context, request *peerpb.ChangeRequest) (*peerpb.ChangeResponse, error) {
	if _, err := s.host.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	return s.host.Change(ctx, request), nil
}

func (s service) Inspect(ctx context.Context, request *peerpb.InspectRequest) (*peerpb.InspectResponse, error) {
	if _, err := s.host.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	return s.host.Inspect(ctx, request), nil
}

// Inspect reports on one of this node's replicas.
func (h *Host) Inspect(ctx context.Context, request *peerpb.InspectRequest) *peerpb.InspectResponse {
	response := new(peerpb.InspectResponse)
	if r := h.replicas()[keyspace.PartitionID(request.Partition)]; r != nil && !r.empty() && !h.quarantine.holds(r) {
		if request.DigestIndex != 0 {
			response.Digest = r.digestAt(ctx, keyspace.Index(request.DigestIndex))
		}
		if len(response.Digest) > 0 && len(request.AgreedDigest) > 0 && !bytes.Equal(response.Digest, request.AgreedDigest) {
			h.quarantine.diverged(r, fmt.Errorf("its data at index %d is not that of a majority", request.DigestIndex))
		}
		response.State = r.state.Load().Proto()
	}
	return response
}

// inspectOn returns the state of a node's replica, or nil if that is not to be had.
func (h *Host) inspectOn(ctx context.Context, node keyspace.NodeID, id keyspace.PartitionID) *peerpb.ReplicaState {
	request := &peerpb.InspectRequest{Partition: uint64(id)}
	if node == h.config.Node {
		return h.Inspect(ctx, request).State
	}
	conn, err := h.config.Transport.Conn(node)
	if err != nil {
		return nil
	}
	response, _ := peerpb.NewPartitionsClient(conn).Inspect(ctx, request)
	return response.GetState()
}

// Snapshot does its work on a goroutine of the host's. Returning from here is the only
// way to end a Recv, which it does when the sender goes quiet or the host closes.
func (s service) Snapshot(stream peerpb.Partitions_SnapshotServer) error {
	h := s.host
	from, err := h.config.Transport.Caller(stream.Context())
	if err != nil {
		return err
	}
	alive, cancel := h.whileAlive(h.ctx, from)
	defer cancel()
	errs := make(chan error, 1)
	h.spawn(func() { errs <- h.receiveSnapshot(stream) })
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
