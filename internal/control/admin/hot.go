package admin

import (
	"context"
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// busiest is how many rows of each kind Hot lists.
	busiest = 20
	// A key with fewer reads and fewer writes a second than leastRate would be shown with none.
	leastRate = 0.5
	// A node stands out once it serves this many times the mean.
	standsOut = 1.25
)

// Only operators apply these remedies, so the planner has no names for them.
const (
	cacheRemedy placement.Action = "cache"
	limitRemedy placement.Action = "limit"
)

// Hot implements pb.AdminServer.
func (s *Server) Hot(ctx context.Context, request *pb.HotRequest) (*pb.HotResponse, error) {
	return askOverview(ctx, s.forwarder, request, pb.AdminClient.Hot, func(c *controller.Controller, o *controller.Overview) (*pb.HotResponse, error) {
		return describeHeat(c, o), nil
	})
}

func first[T any](list []T) []T { return list[:min(len(list), busiest)] }

func describeHeat(c *controller.Controller, o *controller.Overview) *pb.HotResponse {
	response := &pb.HotResponse{OpsPerS: o.Load.Total.Ops(), Waits: longestWaits(o), Remedies: describeRemedies(o, c.Remedies())}
	for _, load := range first(slicex.Filter(o.Load.Keys, hasTraffic)) {
		tenant, _, key := load.Address.Decode()
		p, _ := o.Owner(load.Address)
		response.Keys = append(response.Keys, &pb.HotKey{
			Tenant: string(tenant), Key: key, Partition: uint64(p.ID), Heat: keyHeat(o, load), Stripes: describeSalt(saltOf(o, load.Address)).GetStripes(),
		})
	}
	for _, sequence := range first(o.Load.Sequences) {
		response.Sequences = append(response.Sequences, describeSequence(o, sequence))
	}
	for _, load := range first(o.Load.Partitions) {
		p, known := slicex.Find(o.Partitions, func(p placement.Partition) bool { return p.ID == load.ID })
		if !known {
			continue // it has just been merged away
		}
		response.Partitions = append(response.Partitions, &pb.HotPartition{
			Id: uint64(p.ID), Start: bound(p.Range.Start), End: bound(p.Range.End), Leader: uint64(p.Leader),
			Heat: partitionHeat(o, p, load),
		})
	}
	for _, load := range first(o.Load.Tenants) {
		remedy := tenantRemedy(o, keyspace.Tenant(load.Name))
		response.Tenants = append(response.Tenants, &pb.HotTenant{Tenant: text(load.Name), Heat: heat(load.Load, load.Diagnosis, remedy)})
	}
	for _, load := range first(o.Load.Callers) {
		response.Callers = append(response.Callers, &pb.HotCaller{Caller: text(load.Name), Heat: heat(load.Load, "", "")})
	}
	markLimitsAndThrottles(response, c)
	return response
}

func hasTraffic(key hotspot.KeyLoad) bool { return max(key.Reads, key.Writes) >= leastRate }

// partitionHeat calls a partition a hot range only while that needs or has a remedy. By the detector's
// measure, even the partitions of a load that the nodes share evenly are hot.
func partitionHeat(o *controller.Overview, p placement.Partition, load hotspot.PartitionLoad) *pb.Heat {
	remedy := partitionRemedy(o, p)
	if load.Diagnosis == hotspot.HotRange && remedy == "" && !busierThanOthers(o, p.Leader) {
		load.Diagnosis = ""
	}
	return heat(load.Load, load.Diagnosis, remedy)
}

// busierThanOthers reports whether a node stands out among those that could take load.
func busierThanOthers(o *controller.Overview, id keyspace.NodeID) bool {
	usable := slicex.Filter(o.Nodes, func(n placement.Node) bool { return n.IsUsable() })
	sum := slicex.Sum(usable, func(n placement.Node) float64 { return o.Load.Nodes[n.ID].Served() })
	return o.Load.Nodes[id].Served()*float64(len(usable)) > standsOut*sum
}

// text replaces invalid UTF-8 in a name, since a protobuf message with such a string cannot be sent.
func text(name string) string { return string([]rune(name)) }

func heat(load hotspot.Load, diagnosis hotspot.Diagnosis, remedy placement.Action) *pb.Heat {
	return &pb.Heat{ReadsPerS: load.Reads, WritesPerS: load.Writes, Share: load.Share, Diagnosis: string(diagnosis), Remedy: string(remedy)}
}

func keyHeat(o *controller.Overview, load hotspot.KeyLoad) *pb.Heat {
	var remedy placement.Action
	spread := slices.Contains(o.SpreadKeys, load.Address) || load.SpreadBy != 0
	switch {
	case spread && load.Diagnosis == hotspot.ReadHotKey:
		remedy = placement.SpreadReads
	case saltOf(o, load.Address).IsStriped():
		remedy = placement.Salt
	case slices.Contains(o.Funnelled, load.Address) || load.FunnelledBy != 0:
		remedy = placement.FunnelWrites
	case spread:
		remedy = placement.SpreadReads
	case cached(o, load.Address) != nil:
		remedy = cacheRemedy
	}
	return heat(load.Load, load.Diagnosis, remedy)
}

func partitionRemedy(o *controller.Overview, p placement.Partition) placement.Action {
	if slices.ContainsFunc(o.SpreadRanges, p.Range.Overlaps) {
		return placement.SpreadReads
	}
	step, _ := slicex.Find(o.Running, func(s placement.Step) bool { return s.Partition == p.ID && s.Key == "" && s.Diagnosis != "" })
	return step.Action
}
