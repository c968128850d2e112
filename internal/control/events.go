package control

import (
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Tell records an event that something beside the controller has seen.
func (c *Controller) Tell(event *pb.Event) { c.tell(event) }

// tell records an event that happens now.
func (c *Controller) tell(event *pb.Event) {
	event.Time = timestamppb.New(c.now())
	c.record(event)
}

// record logs an event and stores it.
func (c *Controller) record(event *pb.Event) {
	logger := c.agent.config.Logger
	logger.Info("event", "action", event.GetAction(), "subject", event.GetSubject(), "reason", event.GetReason())
	if err := c.journal.Append(c.ctx, event); err != nil && c.ctx.Err() == nil {
		logger.Warn("an event could not be stored", "error", err)
	}
	c.history.Mark(event)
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
