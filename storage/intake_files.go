package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const intakeFileBytes = 64 << 20

// intakeFiles writes a large snapshot to files, which Pebble then ingests as one atomic change. Each
// file also deletes whatever its part of the range held before.
type intakeFiles struct {
	store *Store
	// spans holds the keys that remain to be written. The open file begins where the first span does.
	spans     []span
	file      *sstable.Writer
	fileBytes int
	paths     []string
}

// add writes a row, which must lie in one of the spans and after the last row.
func (in *intakeFiles) add(key, value []byte) error {
	if err := in.finishSpansBefore(key); err != nil {
		return err
	}
	if len(in.spans) == 0 {
		return errors.New("snapshot has a row after its end")
	}
	if in.fileBytes >= intakeFileBytes {
		if err := in.finishFile(span{in.spans[0].from, key}); err != nil {
			return err
		}
		in.spans[0].from = bytes.Clone(key)
	}
	if err := in.openFile(); err != nil {
		return err
	}
	in.fileBytes += len(key) + len(value)
	return in.file.Set(key, value)
}

func (in *intakeFiles) finish() error { return in.finishSpansBefore([]byte{0xff}) }

// addLast writes files that clear the leftover spans, and one with the replica's own rows and spans.
func (in *intakeFiles) addLast(leftover []span, rows []snapshotRow, cleared []span) error {
	in.spans = leftover
	if err := in.finish(); err != nil {
		return err
	}
	if err := in.openFile(); err != nil {
		return err
	}
	var errs []error
	for _, row := range rows {
		if row.value == nil {
			errs = append(errs, in.file.Delete(row.key))
		} else {
			errs = append(errs, in.file.Set(row.key, row.value))
		}
	}
	return errors.Join(append(errs, in.finishFile(cleared...))...)
}

func (in *intakeFiles) ingest() {
	in.store.must(in.store.data.Ingest(context.Background(), in.paths))
	in.paths = nil
}

func (in *intakeFiles) openFile() error {
	if in.file != nil {
		return nil
	}
	s := in.store
	path := s.Dir.Sub(intakeDir).Join(fmt.Sprintf("%d.sst", s.intakes.Add(1)))
	file, err := s.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	in.paths = append(in.paths, path)
	options := s.dataOptions().MakeWriterOptions(0, s.data.TableFormat())
	in.file = sstable.NewWriter(objstorageprovider.NewFileWritable(file), options)
	return nil
}

// finishSpansBefore finishes the files of all spans that end at or before a key.
func (in *intakeFiles) finishSpansBefore(key []byte) (err error) {
	for ; err == nil && len(in.spans) > 0 && bytes.Compare(key, in.spans[0].to) >= 0; in.spans = in.spans[1:] {
		err = in.finishFile(in.spans[0])
	}
	return err
}

func (in *intakeFiles) finishFile(cleared ...span) error {
	if err := in.openFile(); err != nil {
		return err
	}
	file := in.file
	in.file, in.fileBytes = nil, 0
	var errs []error
	for _, s := range cleared {
		errs = append(errs, file.DeleteRange(s.from, s.to))
	}
	return errors.Join(append(errs, file.Close())...)
}

// close removes the files, unless they were installed.
func (in *intakeFiles) close() {
	var errs []error
	if in.file != nil {
		errs = append(errs, in.file.Close())
	}
	for _, path := range in.paths {
		errs = append(errs, in.store.options.FS.Remove(path))
	}
	if err := errors.Join(errs...); err != nil {
		in.store.options.Logger.Warn("could not remove a snapshot's files; the next start will", "error", err)
	}
}
