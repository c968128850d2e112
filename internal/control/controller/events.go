package controller

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// eventLog records the cluster's events in the node's log, in the system partition and on the heat map.
type eventLog struct {
	term    *term
	view    *view
	journal *metastore.Journal // set before the controller is used
	history *heatmap.History
	logger  *slog.Logger
}

// emit records events, which happen now unless they have a time. It must not be called with view.mu held.
func (l *eventLog) emit(events ...metastore.Event) {
	for _, event := range events {
		event.Time = cmp.Or(event.Time, timestamppb.New(l.term.now()))
		state := l.view.currentState()
		event.Log(l.logger, metastore.Settings(state).RedactKeys)
		if err := l.journal.Append(l.term.ctx, event, metastore.ActiveVersion(state)); err != nil && l.term.ctx.Err() == nil {
			l.logger.Warn("an event could not be stored", "error", err)
		}
		l.history.Mark(event.Event)
		forgetIfDeleted(l.history, event)
	}
}

// by returns an event that names the caller whose call a context belongs to. Every change that an
// operator asks for leaves such an event.
func by(ctx context.Context, event metastore.Event) metastore.Event { return event.By(auth.Actor(ctx)) }

// about returns an event whose subject holds no key. The format and values are those of reason.Format.
func about(action, subject, format string, values ...any) metastore.Event {
	return metastore.Event{Event: &pb.Event{Action: action}, About: reason.Format("%s", subject), Why: reason.Format(format, values...)}
}

func aboutNode(action string, node keyspace.NodeID, format string, values ...any) metastore.Event {
	return about(action, fmt.Sprintf("node %d", node), format, values...)
}

func aboutKey(action placement.Action, address keyspace.Address, format string, values ...any) metastore.Event {
	tenant, _, key := address.Decode()
	event := about(string(action), "", format, values...)
	event.About, event.Tenant, event.Key = reason.Format("key %s", address), string(tenant), key
	return event
}

func aboutTenant(action placement.Action, tenant keyspace.Tenant, format string, values ...any) metastore.Event {
	event, r := about(string(action), "tenant "+string(tenant), format, values...), keyspace.TenantRange(tenant)
	event.Tenant, event.Start, event.End = string(tenant), []byte(r.Start), []byte(r.End)
	return event
}

func aboutScope(action placement.Action, scope admission.Scope, format string, values ...any) metastore.Event {
	if scope.Key != "" {
		return aboutKey(action, keyspace.Encode(scope.Tenant, 0, []byte(scope.Key)), format, values...)
	}
	keys := keyspace.KeyRange(scope.Tenant, 0, []byte(scope.Prefix), keyspace.PrefixEnd([]byte(scope.Prefix)))
	event := about(string(action), scope.String(), format, values...)
	event.Tenant, event.Start, event.End = string(scope.Tenant), []byte(keys.Start), []byte(keys.End)
	if scope.Prefix != "" {
		event.About = reason.Format("prefix %s", keys.Start)
	}
	return event
}

func plural(n int, noun string) string { return english.Plural(n, noun, "") }
