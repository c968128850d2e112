package controller

import (
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// prepareReplicas readies the tenants' entries in a state for a new value of the setting replicas. It
// refuses more replicas than fit on either side of the nodes that an operator has dedicated to a tenant.
// The planner changes the nodes that it has dedicated itself.
func (s *Settings) prepareReplicas(state *peerpb.ClusterState, replicas int) error {
	s.view.mu.Lock()
	snapshot := s.view.snapshot(s.store.term.now())
	s.view.mu.Unlock()
	rises := replicas > snapshot.ReplicationFactor()
	snapshot.Replicas, snapshot.Tenancies = replicas, slicex.Filter(snapshot.Tenancies, func(t placement.Tenancy) bool { return t.Named })
	for _, t := range snapshot.Tenancies {
		if err := snapshot.CheckDedicatedNodes(t.Tenant, t.Nodes); err != nil && rises {
			return refusal("replicas cannot be %d while tenant %s has %s to itself: %v. Give it other nodes with `kvctl tenant isolate %[2]s --nodes`, or end that with `kvctl tenant rejoin %[2]s`",
				replicas, t.Tenant, reason.NodeList(t.Nodes), err)
		}
	}
	// A choice of nodes that has lapsed must not return with fewer replicas, since others may have those nodes by now.
	for i, t := range metastore.Tenancies(state) {
		if stored := state.GetTenancy().GetTenants()[i]; stored.GetNamed() && !t.Named {
			stored.Named, stored.Nodes = false, nil
		}
	}
	return nil
}
