package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Explain shows up to explainEvents events, which it looks for among the newest explainSearch.
const explainEvents, explainSearch = 10, 1000

// Explain implements pb.AdminServer.
func (s *Server) Explain(ctx context.Context, request *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	address, err := addressOf(request.GetTenant(), request.GetKey(), 1)
	if err != nil {
		return nil, err
	}
	return askOverview(ctx, s.forwarder, request, pb.AdminClient.Explain, func(c *controller.Controller, o *controller.Overview) (*pb.ExplainResponse, error) {
		home := c.Home(address)
		p, known := o.Owner(home)
		if !known {
			return nil, status.Errorf(codes.Unavailable, "no node has reported the partition that holds %s", home)
		}
		response := &pb.ExplainResponse{Partition: describePartition(o, p), Heat: keyHeat(o, o.Load.Key(home)), Reasons: []string{c.Explain(home)}}
		explainSpread(response, o, address, home)
		explainTransactions(ctx, response, s.config.Host, o, home)
		explainLimitsAndThrottles(response, c, address)
		if key := cached(o, home); key != nil {
			response.Reasons = append(response.Reasons, fmt.Sprintf("An operator allows reads that set no max_staleness to be up to %s old, for another %s.",
				settings.FormatDuration(time.Duration(key.GetStaleness())), settings.FormatDuration(time.Unix(0, key.GetUntil()).Sub(o.Now).Round(time.Second))))
		}
		if w := s.config.Watchers(ctx, address); w.Count > 0 {
			response.Watchers = &pb.WatcherStatus{Count: uint64(w.Count), Lag: durationpb.New(w.Lag), Resets: w.Resets}
		}
		events, err := s.records.Events(ctx, 0, explainSearch)
		if err != nil {
			return nil, status.Error(codes.Unavailable, err.Error())
		}
		events = slices.DeleteFunc(events, func(event metastore.Event) bool { return !concerns(event.Event, address, home) })
		response.Events = s.events.shown(events[max(0, len(events)-explainEvents):])
		return response, nil
	})
}

// concerns reports whether an event is about a key, or about the partition that held the key at the
// time. The address is the key's address in lane 0, and home is where the key is stored.
func concerns(event *pb.Event, address, home keyspace.Address) bool {
	if len(event.GetKey()) > 0 {
		return keyspace.Encode(keyspace.Tenant(event.GetTenant()), 0, event.GetKey()) == address
	}
	about := keyspace.Range{Start: keyspace.Address(event.GetStart()), End: keyspace.Address(event.GetEnd())}
	return about.Contains(home) || event.GetTenant() != "" && about.Contains(address)
}
