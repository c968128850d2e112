package partition

import (
	"bytes"
	"cmp"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// Scans of more items than this run beside the read loop, so as not to hold up
	// gets; but only maxScans at once.
	shortScanItems = 128
	maxScans       = 8
	// maxScanRows ends a page that meets little but expired records.
	maxScanRows = 4 * operation.MaxScanItems
	// entryOverheadBytes is what a scanned item takes in a reply beside its key and value.
	entryOverheadBytes = 32
)

// startScan takes its view while the caller holds the range still.
func (r *Replica) startScan(q request, state *fsm.State, now storage.Timestamp) {
	view := r.host.config.Store.View()
	run := func() {
		result := scan(view, q.op, state, now)
		view.Close()
		q.done(&pb.Result{Scan: result})
	}
	slots := r.host.scanSlots
	if scanLimit(q.op) <= shortScanItems || !slots.TryAcquire() {
		run()
		return
	}
	r.loops.Go(func() {
		defer slots.Release()
		run()
	})
}

func scanLimit(op *pb.Op) int { return int(cmp.Or(op.Scan.Limit, operation.DefaultScanItems)) }

// scan reads as much of a scan's range as a partition owns, up to any bucketed span.
func scan(view *storage.View, op *pb.Op, state *fsm.State, now storage.Timestamp) *pb.ScanResult {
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
	for address, record := range view.Records(within, reverse) {
		key := address[keyAt:]
		if len(result.Entries) == scanLimit(op) || room <= 0 || rows == maxScanRows {
			// This is the first key not read. A reverse scan's end lies just above it.
			result.More, result.Resume = true, bytes.Clone(key)
			if reverse {
				result.Resume = append(result.Resume, 0)
			}
			return result
		}
		if rows++; !record.Expired(now) {
			entry := newEntry(key, record, op.Scan.KeysOnly)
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

func newEntry(key []byte, record storage.Record, keysOnly bool) *pb.Entry {
	if keysOnly {
		record.Value = nil
	}
	both := append(append(make([]byte, 0, len(key)+len(record.Value)), key...), record.Value...)
	return &pb.Entry{Key: both[:len(key):len(key)], Value: both[len(key):], Version: record.Version, ExpireTime: int64(record.ExpireTime)}
}
