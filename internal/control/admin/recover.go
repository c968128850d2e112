package admin

import (
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/recovery"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Recover implements pb.AdminServer. It never goes to the controller.
func (s *Server) Recover(request *pb.RecoverRequest, stream pb.Admin_RecoverServer) error {
	if err := s.forwarder.checkCluster(stream.Context()); err != nil {
		return err
	}
	return s.config.Recovery.Recover(request, stream)
}

// majorityProblems says what to do if the nodes that are down hold most replicas of a partition. A node
// that has restarted on its own may know of no such partition, but then has no controller either.
func majorityProblems(o *controller.Overview) []string {
	down := slicex.Filter(slicex.Map(o.Nodes, func(node placement.Node) keyspace.NodeID { return node.ID }), func(node keyspace.NodeID) bool {
		return !o.IsLive(node) && !metastore.Lost(o.State, node)
	})
	lacking := slices.ContainsFunc(o.Partitions, func(p placement.Partition) bool { return slicex.Count(p.Voters(), o.IsLive) < p.Quorum() })
	systemKnown := slices.ContainsFunc(o.Partitions, func(p placement.Partition) bool { return p.ID == keyspace.SystemPartition })
	if len(down) == 0 || !lacking && systemKnown {
		return nil
	}
	return []string{fmt.Sprintf("a majority is down; start those nodes again or, if they are gone for good, see what `kvctl recover --lost %s` would do", recovery.IDList(down))}
}
