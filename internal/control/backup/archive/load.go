package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const tenantsInCheck = 1000

// Checked is a file that has been read to its end and found whole.
type Checked struct {
	Summary
	file    io.ReaderAt
	only    string
	tenants []string
}

// Check reads a whole file and verifies it. The result stands for one tenant in the file with its
// numbered tenants or, if none is given, for all.
func Check(file io.ReaderAt, only string, progress func(Totals)) (*Checked, error) {
	c := &Checked{file: file, only: only}
	for part, err := range c.parts() {
		if err != nil {
			return nil, err
		}
		if header := part.GetHeader(); header != nil {
			c.Header = header
		} else if tenant := part.GetTenant(); tenant != nil {
			c.tenants = append(c.tenants, tenant.GetName())
		}
		c.count(part)
		progress(c.Totals)
	}
	if only != "" && len(c.tenants) == 0 {
		return nil, unusable("it has no tenant %s", only)
	}
	return c, nil
}

// parts reads the file from its start, and leaves out the tenants that were not asked for.
func (c *Checked) parts() iter.Seq2[*pb.BackupResponse, error] {
	return func(yield func(*pb.BackupResponse, error) bool) {
		wanted := true
		for part, err := range read(io.NewSectionReader(c.file, 0, math.MaxInt64)) {
			if part.GetRecords() == nil {
				wanted = part.GetTenant() == nil || c.wants(part.GetTenant().GetName())
			}
			if wanted && !yield(part, err) {
				return
			}
		}
	}
}

func (c *Checked) wants(tenant string) bool {
	owner, _ := keyspace.Tenant(tenant).Owner()
	return c.only == "" || tenant == c.only || string(owner) == c.only
}

// absent returns the numbered tenants of the chosen tenant that had no keys at the backup point. A file
// that lacks the tenant itself may be a backup of one numbered tenant, and so says nothing of the others.
func (c *Checked) absent() (names []string) {
	if !slices.Contains(c.tenants, c.only) {
		return nil
	}
	for _, tenant := range keyspace.Tenant(c.only).Numbered() {
		if !slices.Contains(c.tenants, string(tenant)) {
			names = append(names, string(tenant))
		}
	}
	return names
}

var errNoNumbered = errors.New("the cluster does not know numbered tenants")

// PartlyRestored is the error of a restore that may have written something.
type PartlyRestored struct{ Cause error }

func (e *PartlyRestored) Error() string { return e.Cause.Error() }

// Restore loads the file into a cluster, and calls progress with each response. It writes nothing if
// any of the tenants has keys there, unless those are to be replaced. Replacing one chosen tenant also
// empties those of its numbered tenants that had no keys.
func (c *Checked) Restore(ctx context.Context, admin pb.AdminClient, replace bool, progress func(*pb.RestoreResponse)) error {
	if replace {
		if err := c.restore(ctx, admin, replace, c.absent(), progress); !errors.Is(err, errNoNumbered) {
			return err
		}
	}
	return c.restore(ctx, admin, replace, nil, progress)
}

// restore sends the file, and the absent tenants as tenants without keys.
func (c *Checked) restore(ctx context.Context, admin pb.AdminClient, replace bool, absent []string, progress func(*pb.RestoreResponse)) error {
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
	if err := ask(&pb.RestoreRequest{Step: &pb.RestoreRequest_Begin{Begin: &pb.RestoreBegin{Header: c.Header, Replace: replace}}}); err != nil {
		return err
	}
	for names := range slices.Chunk(c.tenants, tenantsInCheck) {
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
	for part, err := range c.parts() {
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
