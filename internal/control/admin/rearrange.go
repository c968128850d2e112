package admin

import (
	"cmp"
	"context"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// DrainNode implements pb.AdminServer.
func (s *Server) DrainNode(request *pb.DrainNodeRequest, stream progressStream) error {
	if err := checkID("node", request.GetNode()); err != nil {
		return err
	}
	return command(s.forwarder, request, stream, pb.AdminClient.DrainNode, func(c *controller.Controller, send func(*pb.Progress)) error {
		if request.GetCancel() {
			return c.Members.Undrain(stream.Context(), keyspace.NodeID(request.GetNode()), send)
		}
		return c.Members.Drain(stream.Context(), keyspace.NodeID(request.GetNode()), send)
	})
}

// RemoveNode implements pb.AdminServer.
func (s *Server) RemoveNode(request *pb.RemoveNodeRequest, stream progressStream) error {
	if err := checkID("node", request.GetNode()); err != nil {
		return err
	}
	return command(s.forwarder, request, stream, pb.AdminClient.RemoveNode, func(c *controller.Controller, send func(*pb.Progress)) error {
		return c.Members.Remove(stream.Context(), keyspace.NodeID(request.GetNode()), send)
	})
}

// SplitPartition implements pb.AdminServer.
func (s *Server) SplitPartition(request *pb.SplitPartitionRequest, stream progressStream) error {
	at, err := addressOf(request.GetTenant(), request.GetKey(), 0)
	if err != nil {
		return err
	}
	if request.GetLane() > math.MaxUint8 {
		return invalid("lane is %d; it must be at most %d", request.GetLane(), math.MaxUint8)
	}
	at = keyspace.Encode(at.Tenant(), keyspace.Lane(request.GetLane()), request.GetKey())
	if err := requireKnown(stream.Context(), s, at.Tenant()); err != nil {
		return err
	}
	return command(s.forwarder, request, stream, pb.AdminClient.SplitPartition, func(c *controller.Controller, send func(*pb.Progress)) error {
		return c.Partitions.Split(stream.Context(), at, send)
	})
}

// MergePartition implements pb.AdminServer. It resolves the right neighbour's id before it begins,
// because a retry would otherwise absorb the next neighbour too.
func (s *Server) MergePartition(request *pb.MergePartitionRequest, stream progressStream) error {
	if err := checkID("partition", request.GetPartition()); err != nil {
		return err
	}
	left := keyspace.PartitionID(request.GetPartition())
	if left == keyspace.SystemPartition {
		return status.Error(codes.FailedPrecondition, "the system partition never splits or merges")
	}
	if request.GetRight() == 0 {
		right, err := rightNeighbour(stream.Context(), s, left)
		if err != nil {
			return err
		}
		request.Right = uint64(right)
	}
	return command(s.forwarder, request, stream, pb.AdminClient.MergePartition, func(c *controller.Controller, send func(*pb.Progress)) error {
		return c.Partitions.Merge(stream.Context(), left, keyspace.PartitionID(request.GetRight()), send)
	})
}

func rightNeighbour(ctx context.Context, s *Server, left keyspace.PartitionID) (keyspace.PartitionID, error) {
	list, err := s.ListPartitions(ctx, &pb.ListPartitionsRequest{})
	if err != nil {
		return 0, err
	}
	partitions := list.GetPartitions()
	switch at := slices.IndexFunc(partitions, func(p *pb.PartitionStatus) bool { return p.GetId() == uint64(left) }); at {
	case -1:
		return 0, controller.NoSuchPartition(left)
	case len(partitions) - 1:
		return 0, status.Errorf(codes.FailedPrecondition, "partition %d is the last one, so it has no right neighbour to absorb", left)
	default:
		return keyspace.PartitionID(partitions[at+1].GetId()), nil
	}
}

// MovePartition implements pb.AdminServer.
func (s *Server) MovePartition(request *pb.MovePartitionRequest, stream progressStream) error {
	if err := cmp.Or(checkID("partition", request.GetPartition()), checkID("from", request.GetFrom()), checkID("to", request.GetTo())); err != nil {
		return err
	}
	if request.GetFrom() == request.GetTo() {
		return invalid("from and to are both node %d; they must differ", request.GetTo())
	}
	return command(s.forwarder, request, stream, pb.AdminClient.MovePartition, func(c *controller.Controller, send func(*pb.Progress)) error {
		return c.Partitions.Move(stream.Context(), keyspace.PartitionID(request.GetPartition()), keyspace.NodeID(request.GetFrom()), keyspace.NodeID(request.GetTo()), send)
	})
}

// LeadPartition implements pb.AdminServer.
func (s *Server) LeadPartition(request *pb.LeadPartitionRequest, stream progressStream) error {
	if err := cmp.Or(checkID("partition", request.GetPartition()), checkID("node", request.GetNode())); err != nil {
		return err
	}
	return command(s.forwarder, request, stream, pb.AdminClient.LeadPartition, func(c *controller.Controller, send func(*pb.Progress)) error {
		return c.Partitions.Lead(stream.Context(), keyspace.PartitionID(request.GetPartition()), keyspace.NodeID(request.GetNode()), send)
	})
}
