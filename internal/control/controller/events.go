package controller

import (
	"fmt"
	"log/slog"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// eventLog records the cluster's events in the node's log, in the system partition and on the heat map.
type eventLog struct {
	term    *term
	journal *metastore.Journal // set before the controller is used
	history *heatmap.History
	logger  *slog.Logger
}

// emit records an event that happens now.
func (l *eventLog) emit(event *pb.Event) {
	event.Time = timestamppb.New(l.term.now())
	l.record(event)
}

// record logs and stores an event that already has its time.
func (l *eventLog) record(event *pb.Event) {
	l.logger.Info("event", "action", event.GetAction(), "subject", event.GetSubject(), "reason", event.GetReason())
	if err := l.journal.Append(l.term.ctx, event); err != nil && l.term.ctx.Err() == nil {
		l.logger.Warn("an event could not be stored", "error", err)
	}
	l.history.Mark(event)
}

func nodeSubject(node keyspace.NodeID) string { return fmt.Sprintf("node %d", node) }

func aboutKey(event *pb.Event, address keyspace.Address) *pb.Event {
	tenant, _, key := address.Decode()
	event.Subject, event.Tenant, event.Key = "key "+address.String(), string(tenant), key
	return event
}

func aboutTenant(action string, tenant keyspace.Tenant, reason string) *pb.Event {
	r := keyspace.TenantRange(tenant)
	return &pb.Event{Action: action, Subject: "tenant " + string(tenant), Tenant: string(tenant), Start: []byte(r.Start), End: []byte(r.End), Reason: reason}
}

func aboutScope(action string, scope admission.Scope, reason string) *pb.Event {
	event := &pb.Event{Action: action, Subject: scope.String(), Tenant: string(scope.Tenant), Reason: reason}
	if scope.Key != "" {
		event.Key = []byte(scope.Key)
	} else {
		keys := keyspace.KeyRange(scope.Tenant, 0, []byte(scope.Prefix), keyspace.PrefixEnd([]byte(scope.Prefix)))
		event.Start, event.End = []byte(keys.Start), []byte(keys.End)
	}
	return event
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
