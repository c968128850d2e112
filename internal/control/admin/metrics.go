package admin

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Monitor gives this node's dashboard and metrics what they need beyond the service's calls.
type Monitor struct{ *Server }

// ListEvents returns the events so far that a request chooses, oldest first.
func (m Monitor) ListEvents(ctx context.Context, request *pb.EventsRequest) ([]*pb.Event, error) {
	query, err := queryOf(request)
	if err != nil {
		return nil, err
	}
	return m.events.read(ctx, query)
}

// Metrics returns the whole cluster's figures if this node runs the controller, and otherwise nil, so
// that only one node exports them.
func (m Monitor) Metrics(ctx context.Context) *metrics.Controller {
	c := m.config.Agent.Controller()
	if c == nil {
		return nil
	}
	o, err := c.Overview(ctx)
	if err != nil {
		return nil
	}
	hot := describeHeat(c, o)
	figures := &metrics.Controller{Status: describeCluster(o), Hot: hot, Remedies: countRemedies(o, hot), RedactKeys: m.config.Agent.Settings().RedactKeys}
	if asOf, err := m.records.LastBackup(ctx); err == nil {
		figures.LastBackup = asOf
	}
	return figures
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
	return map[string]int{
		string(placement.Isolate):      slicex.Count(o.Tenancies, placement.Tenancy.Isolated),
		string(settings.Throttle):      len(hot.GetThrottles()),
		string(limitRemedy):            len(hot.GetLimits()),
		string(placement.SpreadReads):  len(o.SpreadKeys) + len(o.SpreadRanges),
		string(placement.FunnelWrites): len(o.Funnelled),
		string(placement.Salt):         salts,
		string(placement.Bucket):       len(spans),
		string(cacheRemedy):            len(o.State.GetCachedKeys()),
	}
}
