package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Summary describes a backup, or the part of it that was asked for.
type Summary struct {
	Header *pb.BackupHeader
	Totals
}

// Download writes a backup of one tenant with its numbered tenants or, if none is given, of all. It
// calls progress for each part.
func Download(ctx context.Context, admin pb.AdminClient, only string, out io.Writer, progress func(Totals)) (Summary, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := admin.Backup(ctx, &pb.BackupRequest{Only: only})
	if err != nil {
		return Summary{}, err
	}
	w := newWriter(out)
	for !w.grammar.ended {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return Summary{}, errors.New("the node stopped before the backup's end")
		}
		if err == nil {
			err = w.write(part)
		}
		if err != nil {
			return Summary{}, err
		}
		progress(w.grammar.totals)
	}
	return Summary{w.grammar.header, w.grammar.totals}, nil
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
	if err = write(partial); err == nil {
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
