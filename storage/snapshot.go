package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

const (
	chunkBytes      = 256 << 10
	intakeFileBytes = 64 << 20
)

// Chunks yields all data of a range, in the form that an Intake takes. Replicas
// that hold the same data yield the same bytes.
func (v *View) Chunks(r keyspace.Range) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var chunk []byte
		for _, s := range rangeSpans(r) {
			for key, value := range v.rows(s) {
				chunk = protowire.AppendBytes(protowire.AppendBytes(chunk, key), value)
				if len(chunk) >= chunkBytes {
					if !yield(chunk) {
						return
					}
					chunk = chunk[:0]
				}
			}
		}
		if len(chunk) > 0 {
			yield(chunk)
		}
	}
}

// Intake writes an incoming snapshot to files, which Pebble then takes in as one
// atomic change. Each file also deletes whatever its part of the range held
// before. The store is untouched until Install, so errors are returned and are not fatal.
type Intake struct {
	store *Store
	// spans holds the keys that remain to be written. The open file begins where the first span does.
	spans     []span
	end       keyspace.Address
	file      *sstable.Writer
	fileBytes int
	paths     []string
}

// NewIntake begins to receive the data of a range. The caller must Close it.
func (s *Store) NewIntake(r keyspace.Range) *Intake {
	return &Intake{store: s, spans: rangeSpans(r), end: r.End}
}

// Add takes the next chunk.
func (in *Intake) Add(chunk []byte) error {
	for len(chunk) > 0 {
		key, n := protowire.ConsumeBytes(chunk)
		value, m := protowire.ConsumeBytes(chunk[max(n, 0):])
		if n < 0 || m < 0 {
			return errors.New("snapshot chunk is cut short")
		}
		if err := in.addRow(key, value); err != nil {
			return err
		}
		chunk = chunk[n+m:]
	}
	return nil
}

func (in *Intake) addRow(key, value []byte) error {
	if err := in.finishSpansBefore(key); err != nil {
		return err
	}
	if len(in.spans) == 0 || bytes.Compare(key, in.spans[0].from) < 0 {
		return errors.New("snapshot has a row outside its range")
	}
	if err := checkRow(key, value); err != nil {
		return fmt.Errorf("snapshot has a malformed row: %w", err)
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

// checkRow refuses a row that would stop the node when it is read, at this start and every later one.
func checkRow(key, value []byte) (err error) {
	switch key[0] {
	case recordPrefix:
		_, err = decodeRecord(value)
	case requestPrefix:
		if !bytes.Equal(requestKey(parseRequestKey(key)), key) {
			return errors.New("the key of a request is not escaped")
		}
		err = new(peerpb.Remembered).UnmarshalVT(value)
	}
	return err
}

func (in *Intake) openFile() error {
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
func (in *Intake) finishSpansBefore(key []byte) (err error) {
	for ; err == nil && len(in.spans) > 0 && bytes.Compare(key, in.spans[0].to) >= 0; in.spans = in.spans[1:] {
		err = in.finishFile(in.spans[0])
	}
	return err
}

func (in *Intake) finishFile(cleared ...span) error {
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

// Finish ends the data.
func (in *Intake) Finish() error { return in.finishSpansBefore([]byte{0xff}) }

// Installation is what changes together with a snapshot's data.
type Installation struct {
	Replica *peerpb.StoredReplica
	// Dedup is the only page of the deduplication table.
	Dedup *peerpb.DedupPage
	// ClearTo may lie past the snapshot's range. Data up to there is removed.
	ClearTo keyspace.Address
	// Absorbed are the partitions that were merged into this one. They get tombstones.
	Absorbed []keyspace.PartitionID
}

// Install makes the finished snapshot visible and durable, all at once. After an
// error nothing has changed.
func (in *Intake) Install(install Installation) error {
	if leftover := (keyspace.Range{Start: in.end, End: install.ClearTo}); !leftover.Empty() {
		in.spans = rangeSpans(leftover)
		if err := in.Finish(); err != nil {
			return err
		}
	}
	if err := in.writeReplicas(install); err != nil {
		return err
	}
	in.store.must(in.store.data.Ingest(context.Background(), in.paths))
	in.store.data.NeedsScrub.Store(true)
	in.paths = nil
	return nil
}

func (in *Intake) writeReplicas(install Installation) error {
	id := partitionOf(install.Replica)
	type row struct{ key, value []byte } // a nil value deletes
	rows := []row{
		{engine.PartitionKey(replicaPrefix, id), in.store.marshal(install.Replica)},
		{retryKey(id, 0), append([]byte{}, in.store.marshal(install.Dedup)...)},
	}
	var cleared []span
	for _, gone := range slices.Sorted(slices.Values(install.Absorbed)) {
		rows = append(rows, row{engine.PartitionKey(replicaPrefix, gone), nil}, row{engine.PartitionKey(tombstonePrefix, gone), tombstone(math.MaxUint64)})
		cleared = append(cleared, prefixSpan(engine.PartitionKey(retryPrefix, gone)))
	}
	slices.SortFunc(rows, func(a, b row) int { return bytes.Compare(a.key, b.key) })

	if err := in.openFile(); err != nil {
		return err
	}
	var errs []error
	for _, r := range rows {
		if r.value == nil {
			errs = append(errs, in.file.Delete(r.key))
		} else {
			errs = append(errs, in.file.Set(r.key, r.value))
		}
	}
	return errors.Join(append(errs, in.finishFile(cleared...))...)
}

// Close removes the files, unless they were installed.
func (in *Intake) Close() {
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
