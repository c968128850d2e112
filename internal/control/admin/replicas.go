package admin

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// replication is how many replicas each partition should have.
type replication struct {
	// wanted is the setting replicas, and possible is as many of those as there are nodes to hold.
	wanted, possible int
}

func replicationOf(state *peerpb.ClusterState, wanted int) replication {
	staying := slicex.Count(state.GetMembers(), func(member *peerpb.Member) bool {
		return !member.GetDraining() && !member.GetRemoving() && member.GetReplacedBy() == 0
	})
	return replication{wanted, min(staying, wanted)}
}

func currentReplication(state *peerpb.ClusterState) replication {
	return replicationOf(state, metastore.Settings(state).Replicas)
}

// shortage says what it means that the cluster has fewer nodes than replicas. It is empty if it has enough.
func (r replication) shortage() string {
	if r.possible == r.wanted {
		return ""
	}
	outlives := "needs every node to be up"
	if r.possible > 2 {
		outlives = "outlives the loss of only one node"
	}
	return fmt.Sprintf("there are nodes for only %d of the %d replicas that each partition should have, so the cluster %s; add %d more",
		r.possible, r.wanted, outlives, r.wanted-r.possible)
}
