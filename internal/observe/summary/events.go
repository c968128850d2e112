package summary

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Event is something that the cluster did.
type Event struct {
	Sequence  uint64    `json:"sequence"`
	Time      time.Time `json:"time"`
	Action    string    `json:"action"`
	Diagnosis string    `json:"diagnosis"`
	Subject   string    `json:"subject"`
	Reason    string    `json:"reason"`
	// Actor is empty if the cluster acted by itself.
	Actor string `json:"actor"`
	Tone  Tone   `json:"tone"`
	// Detail is set for outcomes and routine moves, of which one remedy is followed by many.
	Detail bool `json:"detail"`
}

// EventPage is a part of the log, with the newest first. More says that there are older events.
type EventPage struct {
	Events []Event `json:"events"`
	More   bool    `json:"more"`
}

// TakeEvents returns the newest events before a sequence number, or of all if that is 0. If a tenant
// is named, they are those about it.
func TakeEvents(ctx context.Context, source Source, before uint64, limit int, tenant string) (EventPage, error) {
	events, err := source.ListEvents(ctx, &pb.EventsRequest{Before: before, Limit: uint32(limit + 1), Tenant: tenant})
	slices.Reverse(events)
	return EventPage{each(events[:min(len(events), limit)], eventOf), len(events) > limit}, err
}

// Tone says how much notice an event deserves.
type Tone string

// The tones.
const (
	Routine Tone = "routine"
	Remedy  Tone = "remedy"
	Trouble Tone = "trouble"
)

func toneOf(action, diagnosis string) Tone {
	switch {
	case action == "node-down", action == "node-dead", action == "give-up", action == "disk-full", action == "corrupt":
		return Trouble
	case action == "release", action == "isolate", action == "rejoin":
		return Remedy // also when an operator asked for it
	case action == "outcome", action == "observe", diagnosis == "":
		return Routine
	}
	return Remedy
}

func isMove(action string) bool { return action == "move-leader" || action == "move-replica" }

func eventOf(e *pb.Event) Event {
	tone := toneOf(e.GetAction(), e.GetDiagnosis())
	detail := e.GetAction() == "outcome" || tone == Routine && isMove(e.GetAction())
	return Event{
		e.GetSequence(), e.GetTime().AsTime(), plain.Text(e.GetAction()), plain.Text(e.GetDiagnosis()),
		plain.Text(e.GetSubject()), plain.Text(e.GetReason()), plain.Text(e.GetActor()), tone, detail,
	}
}
