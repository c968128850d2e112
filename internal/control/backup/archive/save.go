package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A backup that loses a node starts again after retryPause, and is tried MaxAttempts times in all.
const (
	MaxAttempts = 5
	retryPause  = time.Second
)

// Summary describes a backup, or the part of it that was asked for. Its totals are what a restore brings back.
type Summary struct {
	Header *pb.BackupHeader
	Totals
}

// Saved describes a backup that has been written.
type Saved struct {
	Summary
	// Stored counts the records that the file itself holds, which are fewer if it is incremental.
	Stored    Totals
	FileBytes uint64
}

// Download is the taking of one backup.
type Download struct {
	// Admin should move to another node if its own is lost.
	Admin pb.AdminClient
	// Only, if it is set, is the one tenant to save with its numbered tenants.
	Only string
	// Since, if it is set, makes the backup incremental.
	Since *File
	// Progress is called for each part, and Restarting with each failure after which the backup
	// starts again. Either may be nil.
	Progress   func(Totals)
	Restarting func(error)
}

// To writes the backup. When it starts again, it empties an output that Replace has given it, and
// goes on after the abandoned attempt in any other.
func (d Download) To(ctx context.Context, out io.Writer) (Saved, error) {
	w := newWriter(out)
	for attempt := 1; ; attempt++ {
		saved, err := d.attempt(ctx, w)
		var lost lostNode
		if !errors.As(err, &lost) {
			return saved, err
		}
		if attempt == MaxAttempts {
			return Saved{}, status.Errorf(codes.Unavailable, "the backup was begun %d times, and given up: %s", attempt, lost)
		}
		if d.Restarting != nil {
			d.Restarting(lost)
		}
		if !syncx.Sleep(ctx, time.Duration(attempt)*retryPause) {
			return Saved{}, status.FromContextError(ctx.Err()).Err()
		}
		if file, ok := out.(partialFile); ok {
			if err := file.empty(); err != nil {
				return Saved{}, err
			}
			w = newWriter(out)
		}
	}
}

// lostNode is a failure that another attempt may well not meet.
type lostNode string

func (l lostNode) Error() string { return string(l) }

// callError tells the loss of a node from other failures. A backup that is aborted before it has begun
// has been trying for a backup point for long enough.
func callError(ctx context.Context, err error, begun bool) error {
	switch code := status.Code(err); {
	case ctx.Err() != nil:
	case errors.Is(err, io.EOF):
		return lostNode("the node stopped before the backup's end")
	case code == codes.Unavailable, code == codes.Canceled, code == codes.Aborted && begun:
		return lostNode(status.Convert(err).Message())
	}
	return err
}

func (d Download) attempt(ctx context.Context, w *writer) (saved Saved, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := d.Admin.Backup(ctx, &pb.BackupRequest{Only: d.Only, WithTokens: true})
	if err != nil {
		return Saved{}, callError(ctx, err, false)
	}
	write := w.write
	if d.Since != nil {
		differ := newDiffer(d.Since, w.write)
		defer differ.close()
		write = differ.take
	}
	for received := (grammar{}); !received.ended; {
		part, err := stream.Recv()
		if status.Code(err) == codes.NotFound && received.header != nil && d.followsTenant() {
			// A node sends the header, with the backup point, before it finds that the tenant has nothing.
			part, err = &pb.BackupResponse{Part: &pb.BackupResponse_End{End: new(pb.BackupEnd)}}, nil
		}
		if err != nil {
			return Saved{}, callError(ctx, err, received.header != nil)
		}
		if err := received.take(part); err != nil {
			return Saved{}, err
		}
		if header := part.GetHeader(); header != nil {
			header.Only = d.Only
		}
		if err := write(part); err != nil {
			return Saved{}, err
		}
		if saved.Totals = received.totals; d.Progress != nil {
			d.Progress(saved.Totals)
		}
	}
	saved.Header, saved.Stored, saved.FileBytes = w.grammar.header, w.grammar.totals, w.written
	return saved, nil
}

// followsTenant reports whether the backup is of one tenant that its base has, or was itself taken of. If the
// cluster lacks such a tenant, it has been deleted, which the backup records. Any other name is likely mistyped.
func (d Download) followsTenant() bool {
	if d.Only == "" || d.Since == nil {
		return false
	}
	return d.Since.Header.GetOnly() == d.Only || slices.ContainsFunc(d.Since.sizes, func(size TenantSize) bool {
		_, wanted := Selection{Only: d.Only}.nameOf(size.Name)
		return wanted
	})
}

// partialFile is a file that has yet to take its place.
type partialFile struct{ *os.File }

func (f partialFile) empty() error {
	_, err := f.Seek(0, io.SeekStart)
	return cmp.Or(err, f.Truncate(0))
}

// Replace atomically replaces the file at a path with what write writes, once all of that is on disk.
// If it fails earlier, the old file is still there. Only the owner can read the new file.
func Replace(path string, write func(io.Writer) error) (err error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so a backup cannot take its place", path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	partial, err := os.CreateTemp(dir.Name(), "."+filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	if err = write(partialFile{partial}); err == nil {
		err = partial.Sync()
	}
	if err = cmp.Or(err, partial.Close()); err == nil {
		err = os.Rename(partial.Name(), path)
	}
	if err != nil {
		_ = os.Remove(partial.Name()) // the first error says more
		return err
	}
	return dir.Sync()
}
