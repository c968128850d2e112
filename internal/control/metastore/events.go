package metastore

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/redact"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// KeptEvents is how many events are kept. A node of protocol 1 keeps only keptAtFirst.
	KeptEvents  = 50_000
	keptAtFirst = 5000
)

// Event is something that the cluster did. Its subject and reason stay data until InWords is called.
type Event struct {
	*pb.Event  // without Subject and Reason
	About, Why reason.Reason
}

// By returns the event with the name of whoever asked for it.
func (e Event) By(actor string) Event {
	e.Actor = actor
	return e
}

// Log writes the event to a node's log.
func (e Event) Log(logger *slog.Logger, redacted bool) {
	shown := e.InWords(redacted)
	if shown.GetActor() != "" {
		logger = logger.With("actor", shown.GetActor())
	}
	logger.Info("event", "action", shown.GetAction(), "subject", shown.GetSubject(), "reason", shown.GetReason())
}

// InWords returns the event as the API shows it, with its keys or with digests in their place.
func (e Event) InWords(redacted bool) *pb.Event {
	shown := proto.CloneOf(e.Event)
	shown.Subject, shown.Reason = reason.Text(e.About, keyspace.Address.String), reason.Plain(e.Why)
	if redacted {
		shown.Subject, shown.Reason = reason.Redacted(e.About), reason.Redacted(e.Why)
		redact.Fields(shown)
	}
	return shown
}

// record returns the event as it is stored. A node of protocol 1 would find no words in an
// EventRecord, and would pass on the keys in it without redacting them.
func (e Event) record(active version.Protocol) proto.Message {
	if active < version.EventRecords {
		return e.InWords(false)
	}
	return &peerpb.EventRecord{Event: e.Event, Subject: reason.PartsOf(e.About), Reason: reason.PartsOf(e.Why)}
}

// Events returns the events after a sequence number, oldest first. With a limit, it returns only that
// many of the newest.
func (r Records) Events(ctx context.Context, after uint64, limit int) ([]Event, error) {
	events, _, err := r.FindEvents(ctx, EventQuery{After: after, Limit: limit})
	return events, err
}

// eventFrom is the reverse of Event.record.
func eventFrom(record *peerpb.EventRecord, entry *pb.Entry) (Event, error) {
	if record.Event != nil {
		return Event{record.Event, reason.Parts(record.Subject), reason.Parts(record.Reason)}, nil
	}
	old := new(pb.Event) // protocol 1 stored it
	err := decode(entry.GetKey(), entry.GetValue(), old)
	return Event{old, reason.Verbatim(old.Subject), reason.Verbatim(old.Reason)}, err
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
func (j *Journal) Append(ctx context.Context, event Event, active version.Protocol) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	kept := j.kept
	if active < version.LongHistory {
		kept = min(kept, keptAtFirst)
	}
	for {
		event.Sequence = j.last + 1
		if event.Sequence > kept {
			if err := j.records.delete(ctx, numbered(eventPrefix, event.Sequence-kept)); err != nil {
				return err
			}
		}
		_, err := j.records.put(ctx, numbered(eventPrefix, event.Sequence), event.record(active), new(Version))
		if err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
		if j.last++; err == nil {
			return nil
		}
	}
}
