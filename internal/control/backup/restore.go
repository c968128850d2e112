package backup

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	checksAtOnce = 16
	// maxOccupied bounds the tenants of which a restore remembers that they have keys.
	maxOccupied = 1 << 16
)

// Restore loads what a caller sends. If it fails, what has been written stays.
func (s *Service) Restore(stream pb.Admin_RestoreServer) error {
	return s.inSlot(func() error {
		ctx, cancel := context.WithCancel(stream.Context())
		r := &restore{Config: s.config, occupied: map[string]bool{}}
		defer func() {
			if cancel(); r.loader != nil {
				_ = r.loader.drain() // the restore has ended already
			}
			if r.writing && !r.finished {
				r.Records.Record(ctx, r.event(false))
			}
		}()
		for !r.finished {
			request, err := receive(stream)
			if errors.Is(err, io.EOF) {
				return status.Error(codes.InvalidArgument, "the restore ended without a finish")
			} else if err != nil {
				return err
			}
			if err := r.step(ctx, request); err != nil {
				return asStatus(ctx, err)
			}
			response := &pb.RestoreResponse{Keys: r.loader.keys.Load(), Bytes: r.loader.bytes.Load(), Notes: r.notes, Setup: r.setup}
			if err := stream.Send(response); err != nil {
				return err
			}
			r.notes, r.setup = nil, nil
		}
		return nil
	})
}

// receive returns the next request, or gives up when the stream's context ends, as it does when the
// caller's token is revoked. Recv alone heeds only the connection, so a silent caller would keep its
// slot.
func receive(stream pb.Admin_RestoreServer) (*pb.RestoreRequest, error) {
	var request *pb.RestoreRequest
	received := make(chan error, 1)
	go func() { // it ends with the stream
		var err error
		request, err = stream.Recv()
		received <- err
	}()
	select {
	case err := <-received:
		return request, err
	case <-stream.Context().Done():
		return nil, status.FromContextError(stream.Context().Err()).Err()
	}
}

func asStatus(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	if _, is := status.FromError(err); is {
		return err
	}
	return status.Error(codes.Aborted, err.Error())
}

// restore is the state of one restore in progress.
type restore struct {
	Config
	begin *pb.RestoreBegin
	// writing is set once the checks are over.
	writing, finished bool
	// protected is as of the restore's beginning, and is read only if keys are to be replaced.
	protected purge.Protected
	// occupied holds the tenants in which a check has found keys, so that beginTenant need not look again.
	occupied map[string]bool
	// loader is nil until the restore has begun, and tenant is empty until one has been prepared.
	loader  *loader
	tenant  keyspace.Tenant
	held    heldTenants
	tenants tenantTally
	// toProtect are the tenants that the backup has as protected.
	toProtect []keyspace.Tenant
	// These go out with the next response.
	notes []string
	setup *pb.RestoredSetup
}

func (r *restore) step(ctx context.Context, request *pb.RestoreRequest) error {
	if begin := request.GetBegin(); begin != nil && r.loader == nil {
		floor, err := versionFloor(begin.GetHeader(), r.Router.Now(), rand.Uint64N)
		if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		if r.begin, r.loader = begin, newLoader(ctx, r.Router, floor); begin.GetReplace() {
			r.protected = r.Records.Protected(ctx)
		}
		return nil
	}
	switch {
	case r.loader == nil:
	case request.GetCheck() != nil:
		return r.checkAll(ctx, request.GetCheck().GetTenants())
	case request.GetTenant() != nil:
		return r.beginTenant(ctx, request.GetTenant())
	case request.GetRecords() != nil && len(r.held.tenants) > 0:
		r.held.addRecords(request.GetRecords())
		return r.releaseIfDue(ctx)
	case request.GetRecords() != nil && r.tenant != "":
		return r.loader.load(r.tenant, request.GetRecords().GetRecords())
	case request.GetFinish() != nil:
		return r.finish(ctx)
	}
	return status.Error(codes.InvalidArgument, "a restore is one begin, any checks, each tenant followed by its records, and a finish")
}

func (r *restore) checkAll(ctx context.Context, names []string) error {
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(checksAtOnce)
	found := make([]bool, len(names))
	for i, name := range names {
		checks.Go(func() (err error) {
			found[i], err = r.check(ctx, name)
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return err
	}
	for i, name := range names {
		if found[i] && len(r.occupied) < maxOccupied {
			r.occupied[name] = true
		}
	}
	return nil
}

// check reports whether a tenant has keys, which is an error unless they are to be replaced.
func (r *restore) check(ctx context.Context, name string) (occupied bool, err error) {
	if err := operation.CheckTenant(name); err != nil {
		return false, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := r.Records.RequireKnown(ctx, keyspace.Tenant(name)); err != nil {
		return false, err
	}
	if err := r.protected.Check(keyspace.Tenant(name)); err != nil {
		return false, err
	}
	if r.begin.GetReplace() && r.occupied[name] {
		return true, nil
	}
	if occupied, err = purge.HasKeys(ctx, r.Router, route.Scan{Tenant: keyspace.Tenant(name)}); err != nil {
		return false, status.Errorf(codes.Unavailable, "tenant %s could not be read: %v", name, err)
	}
	if occupied && !r.begin.GetReplace() {
		return true, status.Errorf(codes.AlreadyExists, "tenant %s has keys already", name)
	}
	return occupied, nil
}

func (r *restore) finish(ctx context.Context) error {
	if err := r.beginWriting(ctx); err != nil {
		return err
	}
	if err := r.release(ctx); err != nil {
		return err
	}
	if err := r.loader.drain(); err != nil {
		return err
	}
	// The versions come first, because raising them writes to keys and has to avoid salted ones.
	if err := r.raiseVersions(ctx, r.loader.versionFloor); err != nil {
		return err
	}
	r.notes = append(r.notes, r.loader.saltAgain(ctx)...)
	if err := r.protectAgain(ctx); err != nil {
		return err
	}
	r.finished = true
	r.Records.Record(ctx, r.event(true))
	return nil
}
