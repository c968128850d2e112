package admin

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	followInterval = 200 * time.Millisecond
	// eventsAtOnce is how many events one call holds in memory.
	eventsAtOnce = 500
)

// Events reads the system partition and needs no controller. A call that follows the events waits out
// any outage.
func (s *Server) Events(request *pb.EventsRequest, stream grpc.ServerStreamingServer[pb.Event]) error {
	ctx := stream.Context()
	if err := s.forwarder.checkCluster(ctx); err != nil {
		return err
	}
	query, err := queryOf(request)
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		newest, readErr, sendErr := s.events.send(ctx, query, stream.Send)
		switch {
		case sendErr != nil:
			return sendErr
		case !request.GetFollow(), first && readErr != nil:
			return readErr
		case !syncx.Sleep(ctx, followInterval):
			return status.FromContextError(ctx.Err()).Err()
		}
		query.After, query.Limit = newest, 0
	}
}

func queryOf(request *pb.EventsRequest) (query metastore.EventQuery, err error) {
	query = metastore.EventQuery{After: request.GetAfter(), Before: request.GetBefore(), Limit: int(min(request.GetLimit(), metastore.KeptEvents))}
	if query.Before != 0 && request.GetFollow() {
		return query, invalid("before cannot go with follow, since no later event would be sent")
	}
	if since := request.GetSince(); since != nil {
		if query.Since = since.AsTime(); !since.IsValid() {
			return query, invalid("since is not a valid time")
		}
	}
	if request.GetTenant() != "" {
		query.Tenant, err = tenantOf(request.GetTenant())
	}
	return query, err
}

// eventReader reads the stored events and puts them into words. It also adds those of calls that need no controller.
type eventReader struct {
	records metastore.Records
	agent   *agent.Agent
}

// read is metastore.Records.FindEvents, with the events in words and a gRPC error.
func (r eventReader) read(ctx context.Context, query metastore.EventQuery) ([]*pb.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	events, _, err := r.records.FindEvents(ctx, query)
	if err != nil {
		return nil, unreadable(err)
	}
	return r.shown(events), nil
}

// send passes on the events that a query chooses, a page at a time. It returns the sequence number from
// which a reader who follows the events goes on, also if they could not all be read.
func (r eventReader) send(ctx context.Context, query metastore.EventQuery, send func(*pb.Event) error) (after uint64, readErr, sendErr error) {
	searching, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	pages, newest, err := r.records.EventPages(searching, query, eventsAtOnce)
	if err != nil {
		return query.After, unreadable(err), nil
	}
	for _, page := range pages {
		events, err := r.read(ctx, page)
		if err != nil {
			return page.After, err, nil
		}
		for _, event := range events {
			if err := send(event); err != nil {
				return 0, nil, err
			}
		}
	}
	return newest, nil, nil
}

func unreadable(err error) error {
	return status.Errorf(codes.Unavailable, "cannot read the events: %v", err)
}

// record logs and stores the event of a call that this node has carried out by itself, in the name of
// the caller. It does so even if the caller has left. A failure is only logged, since the change has been made.
func (r eventReader) record(ctx context.Context, event metastore.Event) {
	event = event.By(auth.Actor(ctx))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), electionTimeout)
	defer cancel()
	r.agent.Record(ctx, event)
}

// shown puts events into words, as the redact-keys setting says.
func (r eventReader) shown(events []metastore.Event) []*pb.Event {
	redacted := r.agent.Settings().RedactKeys
	return slicex.Map(events, func(event metastore.Event) *pb.Event { return event.InWords(redacted) })
}
