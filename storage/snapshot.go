package storage

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

const (
	chunkBytes = 256 << 10
	// A snapshot of up to batchedSnapshotBytes is installed as one batch. Ingesting files makes Pebble
	// flush its memtable and then compact, which costs far more than a small snapshot itself.
	batchedSnapshotBytes = 1 << 20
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

// Intake receives a snapshot, and then replaces the data of its range in one atomic change. The store
// is untouched until Install, so errors are returned and are not fatal.
type Intake struct {
	store   *Store
	within  keyspace.Range
	spans   []span
	lastKey []byte
	// held has the rows while they fit in roomBytes. Then they move to files, which is nil until then.
	held      []snapshotRow
	roomBytes int
	files     *intakeFiles
}

// snapshotRow is a key and its value. A nil value deletes the key.
type snapshotRow struct{ key, value []byte }

// NewIntake begins to receive the data of a range. The caller must Close it.
func (s *Store) NewIntake(r keyspace.Range) *Intake {
	return &Intake{store: s, within: r, spans: rangeSpans(r), roomBytes: batchedSnapshotBytes}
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
	if !slices.ContainsFunc(in.spans, func(s span) bool { return bytes.Compare(s.from, key) <= 0 && bytes.Compare(key, s.to) < 0 }) {
		return errors.New("snapshot has a row outside its range")
	}
	if bytes.Compare(key, in.lastKey) <= 0 {
		return errors.New("snapshot has a row out of order")
	}
	if err := checkRow(key, value); err != nil {
		return fmt.Errorf("snapshot has a malformed row: %w", err)
	}
	if in.lastKey = append(in.lastKey[:0], key...); in.files != nil {
		return in.files.add(key, value)
	}
	in.held = append(in.held, snapshotRow{bytes.Clone(key), append([]byte{}, value...)})
	if in.roomBytes -= len(key) + len(value); in.roomBytes >= 0 {
		return nil
	}
	held := in.held
	in.held, in.files = nil, &intakeFiles{store: in.store, spans: slices.Clone(in.spans)}
	for _, row := range held {
		if err := in.files.add(row.key, row.value); err != nil {
			return err
		}
	}
	return nil
}

// Finish ends the data.
func (in *Intake) Finish() error {
	if in.files == nil {
		return nil
	}
	return in.files.finish()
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
	case intentPrefix:
		err = new(peerpb.Intent).UnmarshalVT(value)
	case decisionPrefix:
		err = new(peerpb.Decision).UnmarshalVT(value)
	}
	return err
}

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
	var leftover []span
	if r := (keyspace.Range{Start: in.within.End, End: install.ClearTo}); !r.Empty() {
		leftover = rangeSpans(r)
	}
	rows, cleared := in.store.replicaRows(install)
	commit := func() { in.store.commitRows(slices.Concat(in.spans, leftover, cleared), append(in.held, rows...)) }
	if in.files != nil {
		if err := in.files.addLast(leftover, rows, cleared); err != nil {
			return err
		}
		commit = in.files.ingest
	}
	in.store.records.WriteAny(commit)
	in.store.data.NeedsScrub.Store(true)
	return nil
}

// replicaRows returns what an installation writes and clears besides the range's data. The rows are sorted.
func (s *Store) replicaRows(install Installation) (rows []snapshotRow, cleared []span) {
	id := partitionOf(install.Replica)
	rows = []snapshotRow{
		{engine.PartitionKey(replicaPrefix, id), s.marshal(install.Replica)},
		{dedupKey(id, 0), append([]byte{}, s.marshal(install.Dedup)...)},
	}
	for _, gone := range slices.Sorted(slices.Values(install.Absorbed)) {
		rows = append(rows, snapshotRow{engine.PartitionKey(replicaPrefix, gone), nil}, snapshotRow{engine.PartitionKey(tombstonePrefix, gone), tombstone(math.MaxUint64)})
		cleared = append(cleared, prefixSpan(engine.PartitionKey(dedupPrefix, gone)))
	}
	slices.SortFunc(rows, func(a, b snapshotRow) int { return bytes.Compare(a.key, b.key) })
	return rows, cleared
}

// commitRows clears some spans and then writes some rows, in one synced batch.
func (s *Store) commitRows(cleared []span, rows []snapshotRow) {
	batch := s.data.NewBatch()
	for _, span := range cleared {
		s.must(batch.DeleteRange(span.from, span.to, nil))
	}
	for _, row := range rows {
		if row.value == nil {
			s.must(batch.Delete(row.key, nil))
		} else {
			s.must(batch.Set(row.key, row.value, nil))
		}
	}
	s.must(batch.Commit(pebble.Sync))
	s.must(batch.Close())
}

// Close removes any files, unless they were installed.
func (in *Intake) Close() {
	if in.files != nil {
		in.files.close()
	}
}
