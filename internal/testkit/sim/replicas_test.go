package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

// wantZoneSpread checks how many replicas each partition has in its zones, the fewest first.
func (s *story) wantZoneSpread(want ...int) {
	s.t.Helper()
	for _, p := range s.all() {
		inZone := map[string]int{}
		for _, r := range p.Replicas {
			inZone[s.Node(r.Node).Zone]++
		}
		if got := slices.Sorted(maps.Values(inZone)); !slices.Equal(got, want) {
			s.t.Fatalf("partition %d has %v replicas in its zones, want %v", p.ID, got, want)
		}
	}
}

func TestFiveReplicasOutliveTwoNodesAndGoBackToThree(t *testing.T) {
	s := tell(t, Config{Nodes: 9, Partitions: 9, DataBytes: 90 << 20, Zones: []string{"a", "b", "c"}})
	s.DeadAfter = 5 * second
	s.Replicas = 5
	s.run("replicas is set to 5", 20*second)
	s.wantHealthy()
	s.wantZoneSpread(1, 2, 2)
	s.still("idle", 20*second)

	s.kill(1)
	s.kill(2)
	s.run("two nodes die", second)
	if slices.ContainsFunc(s.all(), func(p *partition) bool { return p.Leader == 0 }) {
		t.Error("a partition has lost its majority")
	}
	s.run("their replicas are replaced", 25*second)
	s.wantHealthy()
	s.wantZoneSpread(1, 2, 2)

	s.Replicas = 3
	s.run("replicas is set to 3", 25*second)
	s.wantHealthy()
	s.wantZoneSpread(1, 1, 1)
	s.still("idle", 20*second)
}

func TestFiveReplicasWaitForNodesAndLeaveACrowdedZone(t *testing.T) {
	s := tell(t, Config{Nodes: 4, Partitions: 2, Zones: []string{"a", "b", "c", "a", "a", "b"}})
	s.Replicas = 5
	s.run("four nodes", 10*second)
	s.wantZoneSpread(1, 1, 2)
	s.AddNode()
	s.run("a fifth joins zone a", 10*second)
	s.wantZoneSpread(1, 1, 3)
	s.AddNode()
	s.run("a sixth joins zone b", 15*second)
	s.wantZoneSpread(1, 2, 2)
	s.still("idle", 20*second)
}

func TestARemovedNodeGoesWhileAnotherOfFiveIsDead(t *testing.T) {
	s := tell(t, Config{Nodes: 5})
	s.Replicas, s.DeadAfter = 5, second
	s.run("replicas is set to 5", 5*second)
	s.kill(2)
	s.kill(3)
	s.Node(3).Draining = true
	s.run("nodes 2 and 3 die, and node 3 is removed", 5*second)
	if _, replicas := s.holdings(3); replicas > 0 {
		t.Error("node 3 still has its replica")
	}
}

func TestATenantGivesBackThreeNodesWhenItNeedsFive(t *testing.T) {
	s := tell(t, Config{Nodes: 6, DataBytes: 8 << 20})
	s.Policy.HotFloor = 100
	s.Load = []Stream{shopAt(400), crowd(49, 400)}
	s.run("one tenant of 50 sends half", 30*second)
	s.wantIsolated(3)
	s.Replicas = 5
	s.run("replicas is set to 5", 20*second)
	s.wantIsolated(0)
	s.wantHealthy()
}

// byteSpread returns the data of the emptiest node as a share of the fullest's.
func (c *Cluster) byteSpread() float64 {
	held := make([]float64, len(c.nodes))
	for _, p := range c.partitions {
		for _, r := range p.Replicas {
			held[r.Node-1] += float64(p.SizeBytes)
		}
	}
	return slices.Min(held) / slices.Max(held)
}

func TestNewNodesGetTheirShareOfBytes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := New(Config{Seed: seed, Nodes: 3, Partitions: 30, StepFailure: float64(seed%2) / 10})
			random := rand.New(rand.NewPCG(seed, 0))
			for _, p := range c.partitions { // a third of the partitions hold nearly all the data
				if p.SizeBytes = random.Int64N(40 << 10); random.IntN(3) == 0 {
					p.SizeBytes = 1<<20 + random.Int64N(3<<20)
				}
			}
			c.AddNode()
			c.AddNode()
			events, err := c.Run(time.Minute)
			if err != nil {
				t.Fatal(err)
			}
			if spread := c.byteSpread(); spread < 0.8 {
				t.Errorf("the emptiest node holds %.0f%% as much as the fullest", 100*spread)
			}
			for _, n := range c.nodes {
				if _, replicas := c.holdings(n.ID); replicas != 18 {
					t.Errorf("node %d holds %d replicas, want 18", n.ID, replicas)
				}
			}
			// It takes 36 moves to even the counts.
			if moves := count(events, placement.MoveReplica); moves > 54 {
				t.Errorf("%d replicas were moved", moves)
			}
			if later, err := c.Run(time.Minute); err != nil || len(later) > 0 {
				t.Errorf("it does not come to rest (error: %v): %v", err, later)
			}
		})
	}
}

// lopsided returns four nodes with six replicas each, of which node 4 has none of the two large ones.
func lopsided(t *testing.T) *story {
	s := tell(t, Config{Nodes: 4, Partitions: 8, DataBytes: 8 << 20})
	for _, p := range s.partitions {
		if _, there := p.On(4); !there {
			p.SizeBytes = 12 << 20
		}
	}
	return s
}

func TestEvenCountsOfUnevenSizesAreSwapped(t *testing.T) {
	s := lopsided(t)
	s.run("node 4 has only small replicas", 30*second)
	if spread := s.byteSpread(); spread < 0.5 {
		t.Errorf("the emptiest node holds %.0f%% as much as the fullest", 100*spread)
	}
	// A new leader reports no size until it has counted.
	for _, p := range s.partitions {
		size := p.SizeBytes
		if p.SizeBytes = 0; size > 1<<20 {
			s.still(fmt.Sprintf("partition %d is being counted", p.ID), 15*second)
		}
		p.SizeBytes = size
	}
	s.still("idle", 30*second)
}

func TestBytesAreNotEvenedAtTheCostOfLoad(t *testing.T) {
	s := lopsided(t)
	s.Policy.HotFloor = 100
	s.Load = []Stream{{Rate: 1500, Pick: everywhere, Writes: 0.5}}
	s.still("every partition carries an eighth of the load", 30*second)
	s.Load = nil
	events := s.run("the load ends", 40*second)
	if !slices.ContainsFunc(events, func(e Event) bool { return e.To == 4 && e.Copies() }) {
		t.Error("node 4 got no large replica")
	}
}
