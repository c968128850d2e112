package metastore

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// TenantEvent returns an event about one tenant or, if none is named, about all of them.
func TenantEvent(action string, tenant keyspace.Tenant, why reason.Reason) Event {
	if tenant == "" {
		return Event{Event: &pb.Event{Action: action}, About: reason.Format("%s", "the cluster"), Why: why}
	}
	r := keyspace.TenantRange(tenant)
	return Event{
		Event: &pb.Event{Action: action, Tenant: string(tenant), Start: []byte(r.Start), End: []byte(r.End)},
		About: reason.Format("%s", "tenant "+string(tenant)), Why: why,
	}
}
