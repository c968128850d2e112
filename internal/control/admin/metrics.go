package admin

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Metrics returns the whole cluster's figures if this node runs the controller, and otherwise nil, so
// that only one node exports them.
func (s *Server) Metrics(ctx context.Context) *metrics.Controller {
	c := s.config.Agent.Controller()
	if c == nil {
		return nil
	}
	o, err := c.Overview(ctx)
	if err != nil {
		return nil
	}
	hot, err := s.Hot(ctx, new(pb.HotRequest))
	if err != nil {
		return nil
	}
	return &metrics.Controller{Status: describeCluster(o), Hot: hot, Remedies: countRemedies(o, hot), RedactKeys: s.config.Agent.Settings().RedactKeys}
}

// countRemedies counts the remedies in force. It leaves out splits and moves, which leave nothing in
// force, and limits that refuse nothing.
func countRemedies(o *controller.Overview, hot *pb.HotResponse) map[string]int {
	type spanID struct{ tenant, start string }
	salts, spans := 0, map[spanID]bool{} // a span is listed by each partition that it overlaps
	for _, p := range o.Partitions {
		described := describePartition(o, p)
		salts += len(described.GetSalts())
		for _, span := range described.GetSpans() {
			spans[spanID{span.GetTenant(), string(span.GetStart())}] = true
		}
	}
	isolated := 0
	for _, tenancy := range o.Tenancies {
		if tenancy.Isolated() {
			isolated++
		}
	}
	return map[string]int{
		string(placement.Isolate):      isolated,
		string(settings.Throttle):      len(hot.GetThrottles()),
		string(limitRemedy):            len(hot.GetLimits()),
		string(placement.SpreadReads):  len(o.SpreadKeys) + len(o.SpreadRanges),
		string(placement.FunnelWrites): len(o.Funnelled),
		string(placement.Salt):         salts,
		string(placement.Bucket):       len(spans),
		string(cacheRemedy):            len(o.State.GetCachedKeys()),
	}
}
