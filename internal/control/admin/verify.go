package admin

import (
	"google.golang.org/grpc"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Verify implements pb.AdminServer. It runs on the node that was called, and needs the controller only for a repair.
func (s *Server) Verify(request *pb.VerifyRequest, stream grpc.ServerStreamingServer[pb.VerifyResponse]) error {
	if err := s.forwarder.checkCluster(stream.Context()); err != nil {
		return err
	}
	return s.config.Verifier.Verify(stream.Context(), request.GetRepair(), stream.Send)
}
