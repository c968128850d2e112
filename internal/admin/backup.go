package admin

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Backup runs on the node that was called, so it needs no controller.
func (s *Server) Backup(request *pb.BackupRequest, stream pb.Admin_BackupServer) error {
	if err := s.checkCluster(stream.Context()); err != nil {
		return err
	}
	return s.backups.Backup(stream.Context(), keyspace.Tenant(request.GetOnly()), stream.Send)
}

// Restore runs on the node that was called, and takes only tenants' settings to the controller.
func (s *Server) Restore(stream pb.Admin_RestoreServer) error {
	if err := s.checkCluster(stream.Context()); err != nil {
		return err
	}
	return s.backups.Restore(stream)
}

// backedUpRecords implements backup.Records.
type backedUpRecords struct{ server *Server }

// Settings goes by this node's own copy while the system partition is down.
func (b backedUpRecords) Settings(ctx context.Context) (map[string]string, []*pb.BackupTenant) {
	ctx, cancel := context.WithTimeout(ctx, electionPatience)
	defer cancel()
	state, _, err := b.server.records.State(ctx)
	if err != nil {
		state = b.server.config.Agent.State()
	}
	return state.GetSettings(), nil
}

func (b backedUpRecords) RestoreSettings(context.Context, *pb.BackupTenant) ([]string, error) {
	return nil, nil
}
