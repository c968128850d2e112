package fsm

import (
	"bytes"
	"cmp"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// maxScanRows ends a page that meets little but expired records.
	maxScanRows = 4 * operation.MaxScanItems
	// entryOverheadBytes is what a scanned item takes in a reply beside its key and value.
	entryOverheadBytes = 32
)

// ScanLimit returns the most items that a scan may return.
func ScanLimit(op *peerpb.Op) int { return int(cmp.Or(op.Scan.Limit, operation.DefaultScanItems)) }

// Scan reads as much of a scan's range as a partition owns, up to any bucketed span.
func Scan(view *storage.View, op *peerpb.Op, state *State, reading *Reading) *pb.ScanResult {
	asked, reverse := operation.ScanRange(op), op.Scan.Reverse
	within := asked.Intersect(state.Range)
	if spans := state.Spans.Within(within); len(spans) > 0 && reverse {
		within.Start = spans[len(spans)-1].End
	} else if len(spans) > 0 {
		within.End = spans[0].Start
	}
	result := new(pb.ScanResult)
	if within.Empty() {
		return result
	}
	keyAt := len(asked.Start) - len(op.Key)
	room, rows := min(int(cmp.Or(op.Scan.LimitBytes, operation.MaxScanBytes)), operation.MaxScanBytes), 0
	for address, record := range reading.rows(view, within, reverse) {
		key := address[keyAt:]
		if len(result.Entries) == ScanLimit(op) || room <= 0 || rows == maxScanRows {
			// This is the first key not read. A reverse scan's end lies just above it.
			result.More, result.Resume = true, bytes.Clone(key)
			if reverse {
				result.Resume = append(result.Resume, 0)
			}
			return result
		}
		if rows++; record.alive {
			entry := newEntry(key, record.Record, op.Scan.KeysOnly)
			if len(state.Salts) > 0 {
				entry.Salt = state.SaltAt(keyspace.Address(address))
			}
			result.Entries = append(result.Entries, entry)
			room -= len(entry.Key) + len(entry.Value) + entryOverheadBytes
		}
	}
	// A bound inside the range that was asked for lies in the same lane.
	if reverse && within.Start > asked.Start {
		result.More, result.Resume = true, []byte(within.Start[keyAt:])
	} else if !reverse && within.End < asked.End {
		result.More, result.Resume = true, []byte(within.End[keyAt:])
	}
	return result
}

// ScanForBackup reads one page of what a partition owns of a range, with whole addresses as keys. It
// leaves out stripes and expired records.
func ScanForBackup(view *storage.View, within keyspace.Range, state *State, reading *Reading) *pb.ScanResult {
	page := new(pb.ScanResult)
	room, rows := operation.MaxScanBytes, 0
	for address, record := range reading.rows(view, within.Intersect(state.Range), false) {
		if room <= 0 || rows == maxScanRows {
			page.More, page.Resume = true, bytes.Clone(address)
			break
		}
		if rows++; record.alive && !keyspace.Address(address).Lane().IsStripe() {
			entry := newEntry(address, record.Record, false)
			if len(state.Salts) > 0 {
				entry.Salt = state.SaltAt(keyspace.Address(address))
			}
			page.Entries = append(page.Entries, entry)
			room -= len(entry.Key) + len(entry.Value) + entryOverheadBytes
		}
	}
	return page
}

func newEntry(key []byte, record storage.Record, keysOnly bool) *pb.Entry {
	if keysOnly {
		record.Value = nil
	}
	both := append(append(make([]byte, 0, len(key)+len(record.Value)), key...), record.Value...)
	return &pb.Entry{Key: both[:len(key):len(key)], Value: both[len(key):], Version: record.Version, ExpireTime: int64(record.ExpireTime)}
}
