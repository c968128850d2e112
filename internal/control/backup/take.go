package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// stallTimeout is how long a backup keeps its checkpoints while it makes no progress.
const stallTimeout = time.Minute

var errStalled = fmt.Errorf("it got no further for %s", stallTimeout)

// Backup sends the parts of a backup of one tenant or, if only is empty, of all tenants.
func (s *Service) Backup(ctx context.Context, only keyspace.Tenant, send func(*pb.BackupResponse) error) error {
	within := keyspace.UserRange
	if only != "" {
		if err := operation.CheckTenant(string(only)); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
		within = keyspace.TenantRange(only)
	}
	return s.inSlot(func() error {
		holding, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		watchdog := time.AfterFunc(pointTimeout+stallTimeout, func() { cancel(errStalled) })
		defer watchdog.Stop()

		err := s.take(holding, within, send, func() { watchdog.Reset(stallTimeout) })
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return status.FromContextError(ctx.Err()).Err()
		case errors.Is(err, errNothing):
			return status.Errorf(codes.NotFound, "tenant %s has no keys and no settings", only)
		case holding.Err() != nil:
			err = context.Cause(holding)
		}
		return status.Errorf(codes.Aborted, "the backup failed: %v", err)
	})
}

var errNothing = errors.New("the tenant has nothing to back up")

func (s *Service) take(ctx context.Context, within keyspace.Range, send func(*pb.BackupResponse) error, progressed func()) error {
	settings, tenants := s.config.Records.Settings(ctx)
	made, err := pointMaker{within: within, nodes: s.liveNodes, open: s.openHolder}.create(ctx)
	if err != nil {
		return err
	}
	defer made.release()

	header := made.header()
	header.ClusterId, header.Settings = string(s.config.Cluster), settings
	if err := send(&pb.BackupResponse{Part: &pb.BackupResponse_Header{Header: header}}); err != nil {
		return err
	}
	out := parts{send: send, waiting: described(tenants, made.spans(), within)}
	if err := made.read(within, out.records, progressed); err != nil {
		return err
	}
	if within != keyspace.UserRange && out.end.Tenants == 0 && len(out.waiting) == 0 {
		return errNothing
	}
	return out.finish()
}
