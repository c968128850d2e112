package route

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// maxHintSpanBytes bounds the spans of a descriptor that a hint carries.
	maxHintSpanBytes = 512
	// spanOverheadBytes is about what a span takes in a message beside its keys.
	spanOverheadBytes = 24
)

// ForHint returns a route as it goes into the hint for one of a tenant's operations.
//
// A descriptor with many spans is left out whole. With only some of its spans it would do harm:
// a receiver keeps the first descriptor that it gets for an epoch, and would never learn the
// others. What is sent instead has epoch 0. A receiver then takes the leader and keeps the
// descriptor that it has, and if it has none, the next real one replaces this.
func ForHint(route keyspace.Route, tenant keyspace.Tenant) *pb.Route {
	if fitsInHint(route.Spans) {
		return route.Proto()
	}
	// The address is one that the tenant's token may see, and the same for all of its keys.
	address := max(route.Range.Start, keyspace.TenantRange(tenant).Start)
	return &pb.Route{
		Partition: &pb.Descriptor{Id: uint64(route.ID), Start: []byte(address), End: []byte(address + "\x00")},
		Leader:    uint64(route.Leader), Term: uint64(route.Term), OmittedEpoch: uint64(route.Epoch),
	}
}

func fitsInHint(spans keyspace.Spans) bool {
	bytes := 0
	for i := range spans {
		if bytes += spanOverheadBytes + len(spans[i].Start) + len(spans[i].End) + len(spans[i].ShardBy); bytes > maxHintSpanBytes {
			return false
		}
	}
	return true
}

// learnHint takes in a hint's routes, and asks for the map if a newer descriptor was left out.
func (l *Locator) learnHint(hint *pb.Hint) {
	for _, hinted := range hint.GetRoutes() {
		route := keyspace.RouteFrom(hinted)
		if hinted.OmittedEpoch != 0 {
			known := l.Directory().Find(keyspace.Position{Address: route.Range.Start})
			if known == nil || known.Epoch < keyspace.Epoch(hinted.OmittedEpoch) {
				l.Refresh()
			}
			if known == nil {
				continue
			}
		}
		l.Learn(route)
	}
}
