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

// eventWait is how long a backup's end waits for its event. So a caller who has the backup finds the event
// too, and yet is hardly kept waiting while the system partition is down.
const eventWait = time.Second

var errStalled = fmt.Errorf("it got no further for %s", stallTimeout)

// Backup sends the parts of a backup of all tenants, or of one with its numbered tenants.
func (s *Service) Backup(ctx context.Context, request *pb.BackupRequest, send func(*pb.BackupResponse) error) error {
	only := keyspace.Tenant(request.GetOnly())
	if only != "" {
		if err := operation.CheckTenant(string(only)); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
	}
	return s.inSlot(func() error {
		holding, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		watchdog := time.AfterFunc(pointTimeout+stallTimeout, func() { cancel(errStalled) })
		defer watchdog.Stop()

		err := s.take(holding, request, send, func() { watchdog.Reset(stallTimeout) })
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

// rangesOf returns the ranges that a backup covers, in order. Other tenants, such as shop.eu and shop2,
// lie between shop and shop:1.
func rangesOf(only keyspace.Tenant) []keyspace.Range {
	if only == "" {
		return []keyspace.Range{keyspace.UserRange}
	}
	if _, database := only.Owner(); database != 0 {
		return []keyspace.Range{keyspace.TenantRange(only)}
	}
	return []keyspace.Range{keyspace.TenantRange(only), keyspace.NumberedRange(only)}
}

func (s *Service) take(ctx context.Context, request *pb.BackupRequest, send func(*pb.BackupResponse) error, progressed func()) error {
	only, state := keyspace.Tenant(request.GetOnly()), s.config.Records.State(ctx)
	made, err := pointMaker{ranges: rangesOf(only), nodes: s.liveNodes, open: s.openHolder}.create(ctx)
	if err != nil {
		return err
	}
	defer made.release()

	header := made.header()
	header.ClusterId, header.Settings = string(s.config.Cluster), state.GetSettings()
	if request.GetWithTokens() && only == "" {
		if header.Tokens, err = tokensIn(state); err != nil {
			return err
		}
	}
	if err := send(&pb.BackupResponse{Part: &pb.BackupResponse_Header{Header: header}}); err != nil {
		return err
	}
	out := &parts{send: send}
	err = out.body(made, tenantsIn(state), rangesOf(only), progressed)
	made.release()
	if err == nil && only != "" && out.end.Tenants == 0 {
		return errNothing
	}
	event, recorded := backupEvent(only, header, &out.end, err == nil), make(chan struct{})
	go func() {
		defer close(recorded)
		s.config.Records.Record(ctx, event)
	}()
	defer func() { <-recorded }()
	if err != nil {
		return err
	}
	select {
	case <-recorded:
	case <-time.After(eventWait):
	}
	return send(&pb.BackupResponse{Part: &pb.BackupResponse_End{End: &out.end}})
}
