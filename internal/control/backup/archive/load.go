package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const tenantsInCheck = 1000

var errNoNumbered = errors.New("the cluster does not know numbered tenants")

// PartlyRestored is the error of a restore that may have written something.
type PartlyRestored struct{ Cause error }

func (e *PartlyRestored) Error() string { return e.Cause.Error() }

// RestoreOptions says what a restore may change beyond tenants that have no keys.
type RestoreOptions struct {
	// Replace deletes the keys that the restored tenants have. For one chosen tenant, it also empties
	// those of its numbered tenants that had no keys.
	Replace bool
	Setup   pb.RestoreBegin_Setup
}

// Restore loads the backup into a cluster, and calls progress with each response. It writes nothing if
// any of the tenants has keys there, unless those are to be replaced.
func (c *Checked) Restore(ctx context.Context, admin pb.AdminClient, options RestoreOptions, progress func(*pb.RestoreResponse)) error {
	begin := &pb.RestoreBegin{Header: proto.CloneOf(c.Header), Replace: options.Replace, Setup: options.Setup}
	if options.Setup == pb.RestoreBegin_SETUP_UNSPECIFIED {
		begin.Header.Tokens = nil // a cluster that will not use the hashes need not see them
	}
	if options.Replace {
		if err := c.restore(ctx, admin, begin, c.absent(), progress); !errors.Is(err, errNoNumbered) {
			return err
		}
	}
	return c.restore(ctx, admin, begin, nil, progress)
}

// restore sends the backup, and the absent tenants as tenants without keys.
func (c *Checked) restore(ctx context.Context, admin pb.AdminClient, begin *pb.RestoreBegin, absent []string, progress func(*pb.RestoreResponse)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := admin.Restore(ctx)
	if err != nil {
		return err
	}
	// A node answers as soon as a request's last put is in flight, so waiting for the answer does not
	// leave it idle.
	ask := func(request *pb.RestoreRequest) error {
		if err := stream.Send(request); err != nil && !errors.Is(err, io.EOF) { // then Recv says why
			return err
		}
		response, err := stream.Recv()
		if err == nil {
			progress(response)
		}
		return err
	}
	if err := ask(&pb.RestoreRequest{Step: &pb.RestoreRequest_Begin{Begin: begin}}); err != nil {
		return err
	}
	for names := range slices.Chunk(slicex.Map(c.Sizes, func(t TenantSize) string { return t.Name }), tenantsInCheck) {
		if err := ask(&pb.RestoreRequest{Step: &pb.RestoreRequest_Check{Check: &pb.RestoreCheck{Tenants: names}}}); err != nil {
			return err
		}
	}
	if len(absent) > 0 {
		err := ask(&pb.RestoreRequest{Step: &pb.RestoreRequest_Check{Check: &pb.RestoreCheck{Tenants: absent}}})
		// A node refuses these names until protocol 2 is active, and one that lacks it takes them for invalid.
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.InvalidArgument {
			return errNoNumbered
		} else if err != nil {
			return err
		}
	}
	if err := c.send(ask, absent); err != nil {
		return &PartlyRestored{err}
	}
	return nil
}

func (c *Checked) send(ask func(*pb.RestoreRequest) error, absent []string) error {
	for part, err := range c.Parts() {
		if err != nil {
			return fmt.Errorf("the file cannot be read a second time: %w", err)
		}
		request := new(pb.RestoreRequest)
		switch part := part.GetPart().(type) {
		case *pb.BackupResponse_Header:
			if !proto.Equal(part.Header, c.Header) {
				return errors.New("the file has been overwritten since it was checked")
			}
			continue
		case *pb.BackupResponse_Tenant:
			request.Step = &pb.RestoreRequest_Tenant{Tenant: part.Tenant}
		case *pb.BackupResponse_Records:
			request.Step = &pb.RestoreRequest_Records{Records: part.Records}
		case *pb.BackupResponse_End:
			for _, name := range absent {
				if err := ask(&pb.RestoreRequest{Step: &pb.RestoreRequest_Tenant{Tenant: &pb.BackupTenant{Name: name}}}); err != nil {
					return err
				}
			}
			request.Step = &pb.RestoreRequest_Finish{Finish: new(pb.RestoreFinish)}
		}
		if err := ask(request); err != nil {
			return err
		}
	}
	return nil
}
