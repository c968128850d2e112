package archive

import (
	"bytes"
	"crypto/sha256"
	"io"
	"math"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// File is a backup file that has been read to its end and found whole.
type File struct {
	// Name is what messages call it.
	Name   string
	Header *pb.BackupHeader

	data     io.ReaderAt
	format   uint32
	checksum []byte
	// abandoned counts the attempts that come before the backup in the file.
	abandoned int
	sizes     sizes
}

// Open reads a whole file and verifies it. It calls progress for each part.
func Open(name string, data io.ReaderAt, progress func(Totals)) (*File, error) {
	f := &File{Name: name, data: data}
	r := f.reader()
	for part, err := range r.parts {
		if err != nil {
			return nil, err
		}
		if header := part.GetHeader(); header != nil {
			if f.Header != nil {
				f.abandoned++
			}
			f.Header, f.sizes = header, nil
		}
		f.sizes.count(part)
		progress(r.grammar.totals)
	}
	f.format, f.checksum = r.format, r.checksum
	return f, nil
}

// Incremental reports whether the file builds on another.
func (f *File) Incremental() bool { return f.Header.GetBase() != nil }

// MayBuildOn reports whether a restore of the file may need another one, of which it reads only the two
// ends. A file names only its own base. But the incremental files of a chain share one salt, and that
// begins with the checksum of the chain's full backup.
func (f *File) MayBuildOn(other io.ReaderAt, sizeBytes int64) bool {
	base, checksum := f.Header.GetBase(), make([]byte, sha256.Size)
	if _, err := other.ReadAt(checksum, sizeBytes-sha256.Size); err != nil || base == nil {
		return false
	}
	if bytes.Equal(base.GetChecksum(), checksum) || bytes.HasPrefix(base.GetDigestSalt(), checksum) {
		return true
	}
	var header *pb.BackupHeader
	for part, err := range (&File{data: other}).reader().parts {
		if err != nil {
			return false
		}
		header = part.GetHeader()
		break
	}
	return bytes.Equal(header.GetBase().GetDigestSalt(), base.GetDigestSalt()) && header.GetTime().AsTime().Before(base.GetTime().AsTime())
}

func (f *File) reader() *reader { return newReader(io.NewSectionReader(f.data, 0, math.MaxInt64)) }

// parts reads the file again, and leaves out the abandoned attempts.
func (f *File) parts(yield func(*pb.BackupResponse, error) bool) {
	headers := 0
	for part, err := range f.reader().parts {
		if part.GetHeader() != nil {
			headers++
		}
		if part.GetEnd() != nil && headers != f.abandoned+1 {
			part, err = nil, unusable("it has been overwritten since it was checked")
		}
		if (headers == f.abandoned+1 || err != nil) && !yield(part, err) {
			return
		}
	}
}

// TenantSize is what a backup has of one tenant.
type TenantSize struct {
	Name string
	// Bytes is the size of the keys and values.
	Keys, Bytes uint64
}

// sizes are those of a full backup's tenants, in order.
type sizes []TenantSize

func (s *sizes) count(part *pb.BackupResponse) {
	if tenant := part.GetTenant(); tenant != nil {
		*s = append(*s, TenantSize{Name: tenant.GetName()})
	} else if part.GetRecords() != nil {
		var added Totals
		added.count(part)
		last := &(*s)[len(*s)-1]
		last.Keys, last.Bytes = last.Keys+added.Keys, last.Bytes+added.Bytes
	}
}
