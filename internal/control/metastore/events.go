package metastore

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// KeptEvents is how many events are kept.
const KeptEvents = 5000

// Events returns the events after a sequence number, oldest first. With a limit, it returns only that
// many of the newest.
func (r Records) Events(ctx context.Context, after uint64, limit int) ([]*pb.Event, error) {
	if after == math.MaxUint64 {
		return nil, nil
	}
	scan := under(eventPrefix)
	scan.Start, scan.Reverse = []byte(numbered(eventPrefix, after+1)), true
	events, err := list[pb.Event](ctx, r, scan, limit)
	slices.Reverse(events)
	return events, err
}

// Journal appends events. Each event takes the lowest free sequence number, so there are no gaps, and
// a reader who follows the events misses none even while two controllers write.
type Journal struct {
	records Records
	kept    uint64

	mu   sync.Mutex // held over the write, which keeps the order
	last uint64
}

// Journal returns a journal that goes on after the last stored event.
func (r Records) Journal(ctx context.Context) (*Journal, error) {
	journal := &Journal{records: r, kept: KeptEvents}
	newest, err := r.Events(ctx, 0, 1)
	if len(newest) > 0 {
		journal.last = newest[0].GetSequence()
	}
	return journal, err
}

// Append gives an event its sequence number and stores it, after deleting the oldest event if need be.
func (j *Journal) Append(ctx context.Context, event *pb.Event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for {
		event.Sequence = j.last + 1
		if event.Sequence > j.kept {
			if err := j.records.delete(ctx, numbered(eventPrefix, event.Sequence-j.kept)); err != nil {
				return err
			}
		}
		_, err := j.records.put(ctx, numbered(eventPrefix, event.Sequence), event, new(Version))
		if err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
		if j.last++; err == nil {
			return nil
		}
	}
}
