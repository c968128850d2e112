package storage

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Timestamp is a moment on the cluster's clock, in Unix nanoseconds.
type Timestamp int64

// EndOfTime is later than any other moment.
const EndOfTime Timestamp = math.MaxInt64

// Add returns the moment d later.
func (t Timestamp) Add(d time.Duration) Timestamp { return t + Timestamp(d) }

// Record is what is stored under a key.
type Record struct {
	Value   []byte
	Version uint64
	// ExpireTime is 0 for a record that never expires.
	ExpireTime Timestamp
}

// Expired reports whether the record counts as absent by now.
func (r Record) Expired(now Timestamp) bool { return r.ExpireTime != 0 && r.ExpireTime <= now }

func (r Record) appendTo(buf []byte) []byte {
	buf = binary.AppendUvarint(buf, r.Version)
	buf = binary.AppendUvarint(buf, uint64(r.ExpireTime))
	return append(buf, r.Value...)
}

// decodeRecord returns a record whose value points into stored.
func decodeRecord(stored []byte) (Record, error) {
	version, n := binary.Uvarint(stored)
	expiry, m := binary.Uvarint(stored[max(n, 0):])
	if n <= 0 || m <= 0 {
		return Record{}, fmt.Errorf("a stored record of %d bytes has no header", len(stored))
	}
	return Record{Value: stored[n+m:], Version: version, ExpireTime: Timestamp(expiry)}, nil
}

func (s *Store) parseRecord(stored []byte) Record {
	record, err := decodeRecord(stored)
	s.must(err)
	return record
}

// Get returns the record at an address, expired or not. The record's value belongs to the caller.
func (s *Store) Get(a keyspace.Address) (Record, bool) {
	return s.recordIn(s.records.Get(a, func() []byte { return s.load(a) }))
}

func (s *Store) load(a keyspace.Address) []byte { return s.data.Value(addressKey(recordPrefix, a)) }

// recordIn decodes the result of a lookup, which is empty if there is no record.
func (s *Store) recordIn(stored []byte) (Record, bool) {
	if len(stored) == 0 {
		return Record{}, false
	}
	return s.parseRecord(stored), true
}

// Request names a write that its caller gave a request id.
type Request struct {
	Address keyspace.Address
	ID      string
}

func (s *Store) parseRemembered(stored []byte) *peerpb.Remembered {
	var remembered peerpb.Remembered
	s.must(remembered.UnmarshalVT(stored))
	return &remembered
}
