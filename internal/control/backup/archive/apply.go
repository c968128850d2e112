package archive

import (
	"bytes"
	"iter"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// applied yields the full backup that an incremental one stands for, given the full backup that its
// base stands for. It reads both in step. A tenant that the incremental one lacks has been deleted.
func applied(base, incremental partSeq) partSeq {
	return func(yield func(*pb.BackupResponse, error) bool) {
		next, stop := iter.Pull2(base)
		defer stop()
		a := &applier{base: recordCursor{next: next}, write: yielding(yield)}
		for part, err := range incremental {
			if err == nil {
				err = a.take(part)
			}
			if err != nil {
				yieldFailure(yield, err)
				return
			}
		}
	}
}

type applier struct {
	base  recordCursor
	write func(*pb.BackupResponse) error

	// tenant is empty before the first one. The records are those of it that have yet to be written.
	tenant  string
	records []*pb.BackupRecord
	bytes   int
}

func (a *applier) take(part *pb.BackupResponse) error {
	switch {
	case part.GetDigests() != nil:
		return nil
	case part.GetChanges() != nil:
		for _, change := range part.GetChanges().GetChanges() {
			if err := a.change(change); err != nil {
				return err
			}
		}
		return nil
	}
	if a.tenant != "" {
		if err := a.base.through(a.tenant, endOfTenant, a.keep); err != nil {
			return err
		}
		if err := a.flush(); err != nil {
			return err
		}
	}
	a.tenant = part.GetTenant().GetName()
	return a.write(part)
}

func (a *applier) change(change *pb.BackupChange) error {
	err := a.base.through(a.tenant, position(change.GetAfter()), a.keep)
	if err == nil {
		err = a.base.through(a.tenant, position(change.GetThrough()), func(*pb.BackupRecord) error { return nil })
	}
	for i := 0; i < len(change.GetRecords()) && err == nil; i++ {
		err = a.keep(change.Records[i])
	}
	return err
}

func (a *applier) keep(record *pb.BackupRecord) error {
	const overheadBytes = 32
	a.records, a.bytes = append(a.records, record), a.bytes+len(record.GetKey())+len(record.GetValue())+overheadBytes
	if a.bytes < batchBytes {
		return nil
	}
	return a.flush()
}

func (a *applier) flush() error {
	records := a.records
	if a.records, a.bytes = nil, 0; len(records) == 0 {
		return nil
	}
	return a.write(&pb.BackupResponse{Part: &pb.BackupResponse_Records{Records: &pb.BackupRecords{Records: records}}})
}

// recordCursor goes through the records of a full backup once.
type recordCursor struct {
	next func() (*pb.BackupResponse, error, bool)

	tenant  *pb.BackupTenant
	records []*pb.BackupRecord
}

// through passes on a tenant's next records, up to a position. It skips those of earlier tenants.
func (c *recordCursor) through(tenant string, last position, use func(*pb.BackupRecord) error) error {
	for c.tenant.GetName() <= tenant {
		if c.tenant.GetName() < tenant || len(c.records) == 0 {
			part, err, more := c.next()
			if err != nil || !more {
				return err
			}
			if c.records = part.GetRecords().GetRecords(); part.GetTenant() != nil {
				c.tenant = part.GetTenant()
			}
			continue
		}
		record := c.records[0]
		if positionOf(c.tenant, record.GetKey()) > last {
			break
		}
		c.records = c.records[1:]
		if err := use(record); err != nil {
			return err
		}
	}
	return nil
}

// verified yields what applied does, but an error in place of the end unless that is exactly what
// the cluster sent for the last incremental backup. So a restore never rests on the digests.
func verified(parts partSeq) partSeq {
	return func(yield func(*pb.BackupResponse, error) bool) {
		content := newRecordSum()
		for part, err := range parts {
			if content.addContent(part); part.GetEnd() != nil && !bytes.Equal(part.GetEnd().GetContentSha256(), content.Sum(nil)) {
				part, err = nil, unusable("the files together do not give the keys that the last one was taken of")
			}
			if !yield(part, err) {
				return
			}
		}
	}
}
