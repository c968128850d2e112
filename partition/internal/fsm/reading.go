package fsm

import (
	"iter"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// Reading works out what one read sees of keys that may have intents. It notes the attempts whose
// fates it would have to know. The reader then asks their deciders, and reads again.
type Reading struct {
	Now storage.Timestamp
	// Held has the intents of a scan's range, in order.
	Held []HeldKey
	// Committed says of each attempt that has been asked about whether it had committed.
	Committed map[operation.AttemptID]bool
	// Unasked has the other attempts that the read has met. It took them as not committed.
	Unasked map[operation.AttemptID]*peerpb.Attempt
}

// See returns a key's record as the read sees it, and whether the key is alive. The intent may be nil.
func (r *Reading) See(record storage.Record, stored bool, intent *peerpb.Intent) (_ storage.Record, alive bool) {
	if intent.GetWrites() {
		id := operation.AttemptID(intent.Attempt.GetId())
		committed, asked := r.Committed[id]
		if committed {
			record = recordOf(intent)
			return record, intent.Found && !record.Expired(r.Now)
		}
		if !asked {
			if r.Unasked == nil {
				r.Unasked = map[operation.AttemptID]*peerpb.Attempt{}
			}
			r.Unasked[id] = intent.Attempt
		}
	}
	return record, stored && (intent.GetPins() || !record.Expired(r.Now))
}

func recordOf(intent *peerpb.Intent) storage.Record {
	return storage.Record{Value: intent.Value, Version: intent.Version, ExpireTime: storage.Timestamp(intent.ExpireTime)}
}

// seenRecord is a row of a scan.
type seenRecord struct {
	storage.Record
	alive bool
}

// rows yields the addresses of a range that have a record or an intent, as the read sees them.
func (r *Reading) rows(view *storage.View, within keyspace.Range, reverse bool) iter.Seq2[[]byte, seenRecord] {
	held := slices.DeleteFunc(slices.Clone(r.Held), func(h HeldKey) bool { return !within.Contains(h.Address) })
	if reverse {
		slices.Reverse(held)
	}
	return func(yield func([]byte, seenRecord) bool) {
		emit := func(address []byte, record storage.Record, stored bool, intent *peerpb.Intent) bool {
			record, alive := r.See(record, stored, intent)
			return yield(address, seenRecord{record, alive})
		}
		for address, record := range view.Records(within, reverse) {
			var intent *peerpb.Intent
			for ; len(held) > 0 && intent == nil; held = held[1:] {
				if next := held[0]; string(next.Address) == string(address) {
					intent = next.Intent
				} else if (string(next.Address) < string(address)) == reverse {
					break
				} else if !emit([]byte(next.Address), storage.Record{}, false, next.Intent) {
					return
				}
			}
			if !emit(address, record, true, intent) {
				return
			}
		}
		for _, next := range held {
			if !emit([]byte(next.Address), storage.Record{}, false, next.Intent) {
				return
			}
		}
	}
}
