package archive

import (
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const digestsInPart = 512

// differ turns the parts of a full backup into those of an incremental one. It reads the base's digests
// in step with the records, so it holds a few parts at a time however large the backup is.
type differ struct {
	since *File
	salt  []byte
	// base is nil if every group is to count as unchanged, so that only digests are written.
	base  *digestCursor
	write func(*pb.BackupResponse) error

	content recordSum
	// groups is nil before the first tenant. The fields after it are what has yet to be written of its tenant.
	groups       *grouper
	changes      []*pb.BackupChange
	changedBytes int
	digests      []uint64
}

func newDiffer(since *File, write func(*pb.BackupResponse) error) *differ {
	salt := since.Header.GetBase().GetDigestSalt()
	if !since.Incremental() {
		salt = slices.Concat(since.checksum, []byte(rand.Text())) // see File.MayBuildOn
	}
	base := new(digestCursor)
	base.next, base.stop = iter.Pull2(digestsOf(since, salt))
	return &differ{since: since, salt: salt, base: base, write: write, content: newRecordSum()}
}

func (d *differ) close() { d.base.stop() }

func (d *differ) take(part *pb.BackupResponse) error {
	d.content.addContent(part)
	switch part := part.GetPart().(type) {
	case *pb.BackupResponse_Header:
		if ours, theirs := part.Header.GetClusterId(), d.since.Header.GetClusterId(); ours != theirs {
			return fmt.Errorf("%s is a backup of cluster %s, and this is cluster %s; take a full backup first", d.since.Name, theirs, ours)
		}
		header := proto.CloneOf(part.Header) // whoever reads the full backup still goes by the original
		header.Base = &pb.BackupBase{Checksum: d.since.checksum, Time: d.since.Header.GetTime(), DigestSalt: d.salt}
		return d.write(&pb.BackupResponse{Part: &pb.BackupResponse_Header{Header: header}})
	case *pb.BackupResponse_Tenant:
		if err := d.finishTenant(); err != nil {
			return err
		}
		d.groups = newGrouper(part.Tenant, d.salt)
	case *pb.BackupResponse_Records:
		return d.takeRecords(part.Records.GetRecords())
	case *pb.BackupResponse_End:
		if err := d.finishTenant(); err != nil {
			return err
		}
		part.End.ContentSha256 = d.content.Sum(nil)
	}
	return d.write(part)
}

func (d *differ) takeRecords(records []*pb.BackupRecord) error {
	for _, record := range records {
		last, err := d.groups.add(record)
		if last {
			err = d.takeGroup(d.groups.end())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *differ) finishTenant() error {
	if d.groups == nil {
		return nil
	}
	return d.takeGroup(d.groups.finish())
}

func (d *differ) takeGroup(g group) error {
	if d.base != nil {
		if same, err := d.base.has(d.groups.tenant.GetName(), g); err != nil {
			return fmt.Errorf("read %s: %w", d.since.Name, err)
		} else if !same {
			d.addChange(g)
		}
	}
	last := g.through == endOfTenant
	if d.changedBytes >= batchBytes || last && len(d.changes) > 0 {
		if err := d.write(&pb.BackupResponse{Part: &pb.BackupResponse_Changes{Changes: &pb.BackupChanges{Changes: d.changes}}}); err != nil {
			return err
		}
		d.changes, d.changedBytes = nil, 0
	}
	if d.digests = append(d.digests, g.digest); len(d.digests) < digestsInPart && !last {
		return nil
	}
	digests := &pb.BackupDigests{Through: []byte(g.through), Digests: d.digests}
	d.digests = nil
	return d.write(&pb.BackupResponse{Part: &pb.BackupResponse_Digests{Digests: digests}})
}

// addChange makes one change of groups that follow each other.
func (d *differ) addChange(g group) {
	change := &pb.BackupChange{After: []byte(g.after), Through: []byte(g.through), Records: g.records}
	d.changedBytes += proto.Size(change)
	if n := len(d.changes); n > 0 && position(d.changes[n-1].Through) == g.after {
		d.changes[n-1].Through, d.changes[n-1].Records = change.Through, append(d.changes[n-1].Records, g.records...)
	} else {
		d.changes = append(d.changes, change)
	}
}

var errStopped = errors.New("the reader has stopped")

// digestsOf yields a file's tenants and digests, among other parts. A full backup stores no digests, so
// they are worked out from its records.
func digestsOf(file *File, salt []byte) partSeq {
	if file.Incremental() {
		return file.parts
	}
	return func(yield func(*pb.BackupResponse, error) bool) {
		d := &differ{since: file, salt: salt, content: newRecordSum(), write: yielding(yield)}
		for part, err := range file.parts {
			if err == nil {
				err = d.take(part)
			}
			if err != nil {
				yieldFailure(yield, err)
				return
			}
		}
	}
}

// yielding and yieldFailure let code that returns errors feed a partSeq.
func yielding(yield func(*pb.BackupResponse, error) bool) func(*pb.BackupResponse) error {
	return func(part *pb.BackupResponse) error {
		if !yield(part, nil) {
			return errStopped
		}
		return nil
	}
}

func yieldFailure(yield func(*pb.BackupResponse, error) bool, err error) {
	if err != nil && !errors.Is(err, errStopped) {
		yield(nil, err)
	}
}

// digestCursor goes through a base's digests once.
type digestCursor struct {
	next func() (*pb.BackupResponse, error, bool)
	stop func()

	tenant  string
	digests *pb.BackupDigests
}

// has reports whether the base has a group just like this one. Groups must be asked for in order.
func (c *digestCursor) has(tenant string, g group) (bool, error) {
	for c.tenant < tenant || c.tenant == tenant && position(c.digests.GetThrough()) < g.through {
		switch part, err, more := c.next(); {
		case err != nil || !more:
			return false, err
		case part.GetTenant() != nil:
			c.tenant, c.digests = part.GetTenant().GetName(), nil
		case part.GetDigests() != nil:
			c.digests = part.GetDigests()
		}
	}
	return c.tenant == tenant && slices.Contains(c.digests.GetDigests(), g.digest), nil
}
