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
	// sweptAtOnce is how many events from before a recovery are deleted for each new one.
	sweptAtOnce = 2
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

// Journal appends events. Each event takes the next free sequence number, so only a recovery leaves a
// gap, and a reader who follows the events misses none even while two controllers write.
type Journal struct {
	records Records
	kept    uint64

	mu   sync.Mutex // held over the write, which keeps the order
	last uint64
	// swept is set once no event from before a recovery is left.
	swept bool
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
			if err := j.trim(ctx, event.Sequence-kept); err != nil {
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

// trim deletes an event that is no longer kept. If it was there, the log is full since the last recovery,
// so a few of the events from before that go too. The caller holds mu.
func (j *Journal) trim(ctx context.Context, sequence uint64) error {
	key := numbered(eventPrefix, sequence)
	result, err := j.records.do(ctx, key, &peerpb.Op{Kind: pb.Kind_KIND_DELETE})
	if err != nil || !result.GetFound() || j.swept {
		return err
	}
	older, deleted := under(eventPrefix), 0
	older.End, older.Limit = []byte(key), sweptAtOnce
	failure := each(ctx, j.records, older, func(_ *peerpb.EventRecord, entry *pb.Entry) error {
		deleted++
		return j.records.delete(ctx, string(entry.GetKey()))
	})
	j.swept = failure == nil && deleted < sweptAtOnce // a failure must not cost the new event, and the next one tries again
	return nil
}
