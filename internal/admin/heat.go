package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/settings"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	busiest = 20
	// Explain shows so many events, from among the newest so many.
	explainEvents, explainSearch = 10, 1000
)

// ListPartitions implements pb.AdminServer.
func (s *Server) ListPartitions(ctx context.Context, request *pb.ListPartitionsRequest) (*pb.ListPartitionsResponse, error) {
	return ask(ctx, s, request, pb.AdminClient.ListPartitions, func(c *control.Controller) (*pb.ListPartitionsResponse, error) {
		o, err := c.Overview(ctx)
		if err != nil {
			return nil, err
		}
		response := new(pb.ListPartitionsResponse)
		for _, p := range o.Partitions {
			if p.ID != keyspace.SystemPartition {
				response.Partitions = append(response.Partitions, describePartition(o, p))
			}
		}
		return response, nil
	})
}

func describePartition(o *control.Overview, p placement.Partition) *pb.PartitionStatus {
	load, survey := o.Load.Partition(p.ID), o.Surveys[p.ID]
	described := &pb.PartitionStatus{
		Id: uint64(p.ID), Start: bound(p.Range.Start), End: bound(p.Range.End), Epoch: uint64(p.Epoch),
		ReadsPerS: load.Reads, WritesPerS: load.Writes, Bytes: uint64(p.SizeBytes), Keys: uint64(survey.GetKeys()),
	}
	if slices.ContainsFunc(o.Nodes, func(n placement.Node) bool { return n.ID == p.Leader && n.Liveness == placement.Live }) {
		described.Leader = uint64(p.Leader)
	}
	for _, tenant := range survey.GetTenants() {
		if keyspace.TenantRange(keyspace.Tenant(tenant)).Overlaps(p.Range) { // the survey may predate a split
			described.Tenants = append(described.Tenants, tenant)
		}
	}
	for _, replica := range p.Replicas {
		if replica.Learner {
			described.Learners = append(described.Learners, uint64(replica.Node))
		} else {
			described.Replicas = append(described.Replicas, uint64(replica.Node))
		}
	}
	slices.Sort(described.Replicas)
	describeSpread(described, p)
	return described
}

func bound(address keyspace.Address) *pb.Bound {
	tenant, lane, key := address.Decode()
	return &pb.Bound{Tenant: string(tenant), Lane: uint32(lane), Key: key, Text: address.String()}
}

// Hot implements pb.AdminServer.
func (s *Server) Hot(ctx context.Context, request *pb.HotRequest) (*pb.HotResponse, error) {
	return ask(ctx, s, request, pb.AdminClient.Hot, func(c *control.Controller) (*pb.HotResponse, error) {
		o, err := c.Overview(ctx)
		if err != nil {
			return nil, err
		}
		response := describeHeat(o)
		markRestraints(response, c)
		return response, nil
	})
}

func first[T any](list []T) []T { return list[:min(len(list), busiest)] }

func describeHeat(o *control.Overview) *pb.HotResponse {
	response := &pb.HotResponse{OpsPerS: o.Load.Total.Ops()}
	for _, load := range first(o.Load.Keys) {
		tenant, _, key := load.Address.Decode()
		p, _ := owner(o, load.Address)
		response.Keys = append(response.Keys, &pb.HotKey{
			Tenant: string(tenant), Key: key, Partition: uint64(p.ID), Heat: keyHeat(o, load), Stripes: describeSalt(saltOf(o, load.Address)).GetStripes(),
		})
	}
	for _, sequence := range first(o.Load.Sequences) {
		response.Sequences = append(response.Sequences, describeSequence(o, sequence))
	}
	for _, load := range first(o.Load.Partitions) {
		at := slices.IndexFunc(o.Partitions, func(p placement.Partition) bool { return p.ID == load.ID })
		if at < 0 {
			continue // it has just been merged away
		}
		p := o.Partitions[at]
		response.Partitions = append(response.Partitions, &pb.HotPartition{
			Id: uint64(p.ID), Start: bound(p.Range.Start), End: bound(p.Range.End), Leader: uint64(p.Leader),
			Heat: heat(load.Load, load.Diagnosis, partitionRemedy(o, p)),
		})
	}
	for _, load := range first(o.Load.Tenants) {
		remedy := tenantRemedy(o, keyspace.Tenant(load.Name))
		response.Tenants = append(response.Tenants, &pb.HotTenant{Tenant: text(load.Name), Heat: heat(load.Load, load.Diagnosis, remedy)})
	}
	for _, load := range first(o.Load.Callers) {
		response.Callers = append(response.Callers, &pb.HotCaller{Caller: text(load.Name), Heat: heat(load.Load, "", "")})
	}
	return response
}

// text makes a name fit for a protobuf string, which a bad one would make unsendable.
func text(name string) string { return string([]rune(name)) }

func heat(load hotspot.Load, diagnosis hotspot.Diagnosis, remedy placement.Action) *pb.Heat {
	return &pb.Heat{ReadsPerS: load.Reads, WritesPerS: load.Writes, Share: load.Share, Diagnosis: string(diagnosis), Remedy: string(remedy)}
}

func keyHeat(o *control.Overview, load hotspot.KeyLoad) *pb.Heat {
	var remedy placement.Action
	spread := slices.Contains(o.SpreadKeys, load.Address)
	switch {
	case spread && load.Diagnosis == hotspot.ReadHotKey:
		remedy = placement.SpreadReads
	case saltOf(o, load.Address).IsStriped():
		remedy = placement.Salt
	case slices.Contains(o.Funnelled, load.Address):
		remedy = placement.FunnelWrites
	case spread:
		remedy = placement.SpreadReads
	case cached(o, load.Address) != nil:
		remedy = "cache"
	}
	return heat(load.Load, load.Diagnosis, remedy)
}

func partitionRemedy(o *control.Overview, p placement.Partition) placement.Action {
	if slices.ContainsFunc(o.SpreadRanges, p.Range.Overlaps) {
		return placement.SpreadReads
	}
	for _, step := range o.Running {
		if step.Partition == p.ID && step.Key == "" && step.Diagnosis != "" {
			return step.Action
		}
	}
	return ""
}

func cached(o *control.Overview, address keyspace.Address) *peerpb.CachedKey {
	for _, key := range o.State.GetCachedKeys() {
		if keyspace.Address(key.GetAddress()) == address && key.GetUntil() > o.Now.UnixNano() {
			return key
		}
	}
	return nil
}

func owner(o *control.Overview, address keyspace.Address) (placement.Partition, bool) {
	if at := slices.IndexFunc(o.Partitions, func(p placement.Partition) bool { return p.Range.Contains(address) }); at >= 0 {
		return o.Partitions[at], true
	}
	return placement.Partition{}, false
}

// Explain implements pb.AdminServer.
func (s *Server) Explain(ctx context.Context, request *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	address, err := addressOf(request.GetTenant(), request.GetKey(), 1)
	if err != nil {
		return nil, err
	}
	return ask(ctx, s, request, pb.AdminClient.Explain, func(c *control.Controller) (*pb.ExplainResponse, error) {
		o, err := c.Overview(ctx)
		if err != nil {
			return nil, err
		}
		home := c.Home(address)
		p, known := owner(o, home)
		if !known {
			return nil, status.Errorf(codes.Unavailable, "no node has reported the partition that holds %s", home)
		}
		response := &pb.ExplainResponse{Partition: describePartition(o, p), Heat: keyHeat(o, o.Load.Key(home)), Reasons: []string{c.Explain(home)}}
		explainSpread(response, o, address, home)
		explainRestraints(response, c, address)
		if key := cached(o, home); key != nil {
			response.Reasons = append(response.Reasons, fmt.Sprintf("An operator allows reads that set no max_staleness to be up to %s old, for another %s.",
				settings.FormatDuration(time.Duration(key.GetStaleness())), settings.FormatDuration(time.Unix(0, key.GetUntil()).Sub(o.Now).Round(time.Second))))
		}
		events, err := s.records.Events(ctx, 0, explainSearch)
		if err != nil {
			return nil, status.Error(codes.Unavailable, err.Error())
		}
		events = slices.DeleteFunc(events, func(event *pb.Event) bool { return !concerns(event, address, home) })
		response.Events = s.shown(events[max(0, len(events)-explainEvents):])
		return response, nil
	})
}

// concerns reports whether an event is about a key, or about the partition that then held it.
// The address is the key's in lane 0, and its home is where it is stored.
func concerns(event *pb.Event, address, home keyspace.Address) bool {
	if len(event.GetKey()) > 0 {
		return keyspace.Encode(keyspace.Tenant(event.GetTenant()), 0, event.GetKey()) == address
	}
	about := keyspace.Range{Start: keyspace.Address(event.GetStart()), End: keyspace.Address(event.GetEnd())}
	return about.Contains(home) || event.GetTenant() != "" && about.Contains(address)
}
