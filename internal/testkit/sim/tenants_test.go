package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// crowd is the traffic of many small tenants, whose names sort on both sides of the default
// tenant's.
func crowd(tenants int, rate float64) Stream {
	s := Stream{Rate: rate, Pick: Uniform(0, Keys), Writes: 0.5, Grain: 2}
	for i := range tenants {
		s.Tenants = append(s.Tenants, keyspace.Tenant(fmt.Sprintf("%c%04d", "at"[i%2], i)))
	}
	return s
}

func shopAt(rate float64) Stream {
	return Stream{Rate: rate, Pick: Uniform(0, Keys), Writes: 0.5, Grain: 2}
}

// wantIsolated checks that the default tenant has partitions of its own, and that the given number
// of nodes hold all of it and nothing else.
func (s *story) wantIsolated(nodes int) placement.Tenancy {
	s.t.Helper()
	snapshot := s.snapshot
	t, listed := snapshot.TenancyOf(tenant)
	if left := snapshot.Unisolated(t); !listed || !t.Isolated() || len(t.Nodes) != nodes || len(left) > 0 {
		s.t.Fatalf("the tenancy is %+v, want %d nodes; %d partitions are out of place", t, nodes, len(left))
	}
	return t
}

func (s *story) wantShared() {
	s.t.Helper()
	if slices.ContainsFunc(s.tenancies, placement.Tenancy.Isolated) {
		s.t.Errorf("the tenancies are %+v, want none isolated", s.tenancies)
	}
}

func TestATenantWithHalfTheLoadGetsThreeOfSixNodesAndRejoins(t *testing.T) {
	s := tell(t, Config{Nodes: 6, DataBytes: 64 << 20})
	s.Policy.CoolDown = 20 * time.Second
	s.Load = []Stream{shopAt(3000), crowd(49, 3000)}
	s.wantFirst(s.run("one tenant of 50 sends half", 5*time.Second), placement.Isolate, 3*time.Second)
	s.run("it goes on", 55*time.Second)
	s.wantIsolated(3)
	s.still("at rest", 15*time.Second)
	s.wantEven(1.25)
	s.wantExplained(0, "to itself")

	s.Load = []Stream{shopAt(5), crowd(49, 100)}
	if events := s.run("it cools", 18*time.Second); count(events, placement.Rejoin) > 0 {
		t.Error("it rejoined before the cool-down was over")
	}
	s.run("the cool-down ends", 60*time.Second)
	s.wantShared()
	s.wantPartitions(1, 1)
	s.wantHealthy()
}

func TestATenantWithFourFifthsOfTheLoadIsSpreadOverAllNodes(t *testing.T) {
	s := tell(t, Config{Nodes: 6, DataBytes: 64 << 20})
	s.Load = []Stream{crowd(49, 1200), shopAt(4800)}
	s.wantFirst(s.run("one tenant of 50 sends 80%", 5*time.Second), placement.Isolate, 3*time.Second)
	s.run("it goes on", 5*time.Second)
	s.run("and on", 40*time.Second)
	s.wantIsolated(0)
	s.still("at rest", 15*time.Second)
	s.wantEven(1.2)
	s.wantExplained(0, "would leave fewer than 3")
}

func TestOnThreeNodesATenantGetsPartitionsButNoNodes(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{shopAt(2000), crowd(49, 1000)}
	s.run("one tenant of 50 sends two thirds", 45*time.Second)
	s.wantIsolated(0)
	s.still("at rest", 15*time.Second)
	s.wantEven(1.2)
	s.wantExplained(0, "It has no nodes of its own")
}

func TestOtherRemediesWorkInsideNodesThatAnOperatorNamed(t *testing.T) {
	s := tell(t, Config{Nodes: 6, DataBytes: 64 << 20})
	s.Policy.CoolDown = 10 * time.Second
	s.setTenancy(placement.Tenancy{Tenant: tenant, Pin: placement.PinnedIsolated, Nodes: []keyspace.NodeID{4, 5, 6}, Named: true})
	s.run("an operator names nodes 4, 5 and 6", 10*time.Second)
	s.wantIsolated(3)

	s.Load = []Stream{{Rate: 2000, Pick: Uniform(0, Keys/100), Writes: 0.5}, {Rate: 2000, Pick: one(Keys / 2)}, crowd(49, 300)}
	events := s.run("it gets a hot range and a hot key", 30*time.Second)
	if count(events, placement.Split) == 0 || count(events, placement.SpreadReads) != 1 {
		t.Errorf("want a split and one spread-reads, got %v", events)
	}
	s.wantIsolated(3)
	for _, id := range []keyspace.NodeID{4, 5, 6} {
		if leaders, _ := s.holdings(id); leaders == 0 {
			t.Errorf("node %d leads nothing", id)
		}
	}

	s.Load = nil
	s.run("all load ends", 40*time.Second)
	s.wantIsolated(3)
	s.wantPartitions(3, 3)

	s.DeadAfter = time.Second
	s.kill(5)
	s.run("one of its nodes dies", 10*time.Second)
	s.wantHealthy()
	s.still("at rest", 15*time.Second)
	s.restart(5)
	s.run("the node returns", 10*time.Second)
	s.wantIsolated(3)
}

func TestATenantGivesBackItsNodesWhenOneDrains(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Zones: []string{"a", "b", "c"}})
	s.Load = []Stream{shopAt(2000), crowd(49, 2000)}
	s.run("one tenant of 50 sends half", 45*time.Second)
	own := s.wantIsolated(3).Nodes
	s.wantHealthy()
	s.Node(own[0]).Draining = true
	s.run("one of its nodes drains", 15*time.Second)
	s.wantIsolated(0)
	s.wantHealthy()
}

func TestATenantIsIsolatedForItsSize(t *testing.T) {
	s := tell(t, Config{Nodes: 3, DataBytes: 400 << 20})
	s.Policy.CoolDown = 10 * time.Second
	s.Stored = placement.Stored{Bytes: 500 << 20, Largest: []placement.TenantBytes{{Tenant: tenant, Bytes: 400 << 20}}}
	s.run("one tenant holds 80% of the data, and no other is in use", 5*time.Second)
	s.wantShared()
	s.Load = []Stream{crowd(10, 100)}
	s.run("the others are used", 25*time.Second)
	s.wantIsolated(0)
	s.Stored = placement.Stored{Bytes: 110 << 20, Largest: []placement.TenantBytes{{Tenant: tenant, Bytes: 10 << 20}}}
	s.run("most of it is deleted", 12*time.Second)
	s.wantShared()
}

func TestATenantIsNotIsolatedForAHotKeyOrAgainstAnOperator(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{{Rate: 2000, Pick: one(7)}, crowd(49, 400)}
	s.run("a tenant's one key takes most reads", 8*time.Second)
	s.wantShared()

	s.Policy.Remedies = map[placement.Action]placement.Mode{placement.Isolate: placement.Observe}
	s.Load = []Stream{shopAt(2000), crowd(49, 400)}
	if events := s.run("the tenant is big, and isolate only observes", 8*time.Second); count(events, placement.Isolate) != 1 {
		t.Errorf("want one proposal, got %v", events)
	}
	s.wantShared()

	s.Policy.Remedies = nil
	s.setTenancy(placement.Tenancy{Tenant: tenant, Pin: placement.PinnedShared})
	s.run("it is pinned as shared", 8*time.Second)
	s.wantShared()
	s.wantExplained(0, "An operator keeps tenant shop from being isolated")
}

func TestTenThousandSmallTenantsShareAFewPartitions(t *testing.T) {
	s := tell(t, Config{Nodes: 6})
	s.Load = []Stream{crowd(10000, 6000)}
	s.run("10,000 tenants send the same each", 40*time.Second)
	s.still("at rest", 10*time.Second)
	s.wantShared()
	s.wantEven(1.2)
	s.wantPartitions(6, 12)
	if costs := s.Costs(); costs.ReportBytes/costs.Reports > 8<<10 || len(s.snapshot.Load.Tenants) > 6*24 {
		t.Errorf("a report has %d bytes, and the view %d tenants", costs.ReportBytes/costs.Reports, len(s.snapshot.Load.Tenants))
	}
}
