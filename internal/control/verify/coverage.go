package verify

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// verifyCoverage checks the ranges that the leaders say they own. A directory could not show an
// overlap, since it drops the older side. The nodes answer at different moments, so a fault counts
// only if every attempt finds the same one.
func (v *Verifier) verifyCoverage(ctx context.Context) *pb.VerifyResponse {
	var last *pb.VerifyResponse
	steady := true
	for range attempts {
		result := judgeCoverage(v.allReplicas(ctx))
		if result.GetVerdict() == verdictOK {
			return result
		}
		steady = steady && (last == nil || last.GetDetail() == result.GetDetail())
		if last = result; !syncx.Sleep(ctx, attemptInterval) {
			steady = false
		}
	}
	if !steady {
		last.Verdict = verdictIncomplete
	}
	return last
}

// allReplicas asks every member for its replicas. The entry of a node that did not answer is nil.
func (v *Verifier) allReplicas(ctx context.Context) map[keyspace.NodeID]*peerpb.ReplicasResponse {
	nodes := slicex.Numbers[keyspace.NodeID](slicex.Map(v.Agent.State().GetMembers(), (*peerpb.Member).GetId))
	return fromEach(ctx, v, nodes, askTimeout, func(ctx context.Context, node keyspace.NodeID) *peerpb.ReplicasResponse {
		if node == v.Node {
			return &peerpb.ReplicasResponse{Replicas: v.Agent.LocalReplicas()}
		}
		conn, err := v.Transport.Conn(node)
		if err != nil {
			return nil
		}
		response, _ := peerpb.NewControlClient(conn).Replicas(ctx, &peerpb.ReplicasRequest{})
		return response
	})
}

func judgeCoverage(nodes map[keyspace.NodeID]*peerpb.ReplicasResponse) *pb.VerifyResponse {
	var (
		led       = map[keyspace.PartitionID]keyspace.Route{}
		held      []keyspace.Range
		someQuiet bool
	)
	for _, node := range nodes {
		someQuiet = someQuiet || node == nil
		for _, replica := range node.GetReplicas() {
			route := keyspace.RouteFrom(replica.GetRoute())
			// A frozen partition serves nothing, and may have been absorbed already.
			if held = append(held, route.Range); replica.GetLeading() && !replica.GetFrozen() && route.Term >= led[route.ID].Term {
				led[route.ID] = route
			}
		}
	}
	owners := keyspace.Directory(slices.SortedFunc(maps.Values(led), func(a, b keyspace.Route) int {
		return cmp.Or(cmp.Compare(a.Range.Start, b.Range.Start), cmp.Compare(a.ID, b.ID))
	}))
	for i := 1; i < len(owners); i++ {
		if a, b := owners[i-1], owners[i]; a.Range.Overlaps(b.Range) {
			return verdict(verdictFailed, "partitions %d (epoch %d) and %d (epoch %d) both own %s", a.ID, a.Epoch, b.ID, b.Epoch, a.Range.Intersect(b.Range))
		}
	}
	gaps := owners.Gaps(everything)
	for _, gap := range gaps {
		if !someQuiet && !slices.ContainsFunc(held, gap.Overlaps) {
			return verdict(verdictFailed, "no node has a replica that owns %s", gap)
		}
	}
	if len(gaps) > 0 {
		return verdict(verdictIncomplete, "no leader was found for %s", gaps[0])
	}
	return verdict(verdictOK, "the partitions cover the key space with no gap or overlap")
}
