package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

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

// Check reads a whole file and verifies it. The result stands for one tenant in the file or, if none
// is given, for all.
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
				wanted = part.GetTenant() == nil || c.only == "" || part.GetTenant().GetName() == c.only
			}
			if wanted && !yield(part, err) {
				return
			}
		}
	}
}

// PartlyRestored is the error of a restore that may have written something.
type PartlyRestored struct{ Cause error }

func (e *PartlyRestored) Error() string { return e.Cause.Error() }

// Restore loads the file into a cluster, and calls progress with each response. It writes nothing if
// any of the tenants has keys there, unless those are to be replaced.
func (c *Checked) Restore(ctx context.Context, admin pb.AdminClient, replace bool, progress func(*pb.RestoreResponse)) error {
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
	if err := c.send(ask); err != nil {
		return &PartlyRestored{err}
	}
	return nil
}

func (c *Checked) send(ask func(*pb.RestoreRequest) error) error {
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
			request.Step = &pb.RestoreRequest_Finish{Finish: new(pb.RestoreFinish)}
		}
		if err := ask(request); err != nil {
			return err
		}
	}
	return nil
}
