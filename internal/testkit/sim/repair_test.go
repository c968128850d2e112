package sim

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

func TestReplicationRisesAndCountsEvenOutAsNodesJoin(t *testing.T) {
	s := tell(t, Config{Nodes: 1, Partitions: 12})
	s.Policy.Adaptive = placement.Off
	s.addNodes(5)
	s.run("one node becomes six", 25*second)
	s.still("idle", 30*second)
	s.wantHealthy()
	for _, n := range s.nodes {
		if leaders, replicas := s.holdings(n.ID); leaders != 2 || replicas != 6 {
			t.Errorf("node %d leads %d and holds %d, want 2 and 6", n.ID, leaders, replicas)
		}
	}
}

func TestDeadNodeIsReplacedOnlyAfterItsTime(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12, Zones: []string{"a", "b", "c"}})
	s.DeadAfter = 20 * second
	s.kill(2)
	if events := s.run("node 2 is down", 19*second); count(events, placement.MoveReplica) > 0 {
		t.Error("replicas moved before dead-after")
	}
	s.run("node 2 is dead", 20*second)
	s.still("idle", 30*second)
	s.wantHealthy()
}

func TestDrainedNodeEndsEmptyUnderLoad(t *testing.T) {
	s := tell(t, sixCapped)
	s.Load = []Stream{{Rate: 8000, Pick: everywhere, Writes: 0.5}}
	s.run("even load", 5*second)
	s.Node(1).Draining = true
	s.run("node 1 drains", 10*second)
	s.wantHealthy()
	s.kill(1)
	s.run("it is stopped", 50*second)
	s.still("the same", 30*second)
	s.wantEven(1.12)
}

func TestReplicasSpreadOverNewZones(t *testing.T) {
	s := tell(t, Config{Nodes: 3, Partitions: 6, Zones: []string{"a", "a", "a", "b", "c"}})
	s.addNodes(2)
	s.run("zones b and c get a node each", 20*second)
	s.still("idle", 30*second)
	s.wantHealthy()
}

func TestReplicasLeaveAFullDiskAndStayAway(t *testing.T) {
	s := tell(t, Config{Nodes: 4, Partitions: 20, DataBytes: 2000 << 20})
	for _, n := range s.nodes {
		n.DiskBytes = 10 << 30
	}
	s.Node(1).DiskBytes = 1300 << 20
	s.run("node 1 has a small disk", 70*second)
	s.still("idle", 60*second)
	if _, replicas := s.holdings(1); replicas != 11 {
		t.Errorf("node 1 holds %d replicas of 100 MiB, want the 11 that fit in 90%%", replicas)
	}
}

func TestOperatorsMoveStandsForOneCoolDown(t *testing.T) {
	s := tell(t, Config{Nodes: 3, Partitions: 3})
	s.Policy.CoolDown = 20 * second
	for _, p := range s.partitions {
		p.Leader, p.OperatorMoved = 1, s.now()
	}
	s.Load = []Stream{{Rate: 1200, Pick: everywhere}}
	s.still("an operator has given node 1 every lead", 19*second)
	s.wantExplained(0, "where an operator put it")
	s.run("the cool-down passes", 5*second)
	s.Load = nil
	s.still("idle, with the operator's boundaries", 60*second)
	if leaders, _ := s.holdings(1); leaders != 1 {
		t.Errorf("node 1 leads %d partitions, want 1", leaders)
	}
}

func TestNewControllerWaitsOutAWholeCoolDown(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Policy.CoolDown = 20 * second
	s.Load = append(badBoundary(4000), Stream{Rate: 2000, Pick: one(viralKey)})
	s.run("load", 10*second)
	s.Load = nil
	s.run("idle", 15*second)
	s.replaceController()
	s.still("a new controller", 19*second)
	s.run("its own cool-down passes", 10*second)
	s.wantPartitions(1, 1)
	if len(s.spreadKeys) > 0 {
		t.Error("the key is still spread")
	}
}

// Whatever happens, no step is unsafe, and afterwards the cluster repairs itself and comes to
// rest.
func TestAnyHistoryEndsHealthyAndStill(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		c := New(Config{
			Seed:       rapid.Uint64().Draw(t, "seed"),
			Nodes:      rapid.IntRange(3, 7).Draw(t, "nodes"),
			Partitions: rapid.IntRange(1, 9).Draw(t, "partitions"),
			Zones:      rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 0, 4).Draw(t, "zones"),
			DataBytes:  rapid.Int64Range(0, 600<<20).Draw(t, "bytes"),
			ReportLoss: 0.2, ReportDelay: second, StepFailure: 0.2,
		})
		c.Policy.CoolDown, c.Policy.HotFloor, c.DeadAfter = 5*second, 50, 2*second
		run := func(d time.Duration) []Event {
			events, err := c.Run(d)
			if err != nil {
				t.Fatal(err)
			}
			return events
		}
		var killed *Node
		for range rapid.IntRange(1, 6).Draw(t, "turns") {
			n := c.Node(keyspace.NodeID(rapid.IntRange(1, len(c.nodes)).Draw(t, "node")))
			switch rapid.SampledFrom([]string{"load", "kill", "drain", "join", "controller", "replicas"}).Draw(t, "what") {
			case "load":
				from := Key(rapid.Int64Range(0, int64(Keys)-1000).Draw(t, "from"))
				c.Load = []Stream{{Rate: 400, Pick: Uniform(from, from+Key(rapid.IntRange(1, 1000).Draw(t, "keys"))), Writes: 0.3}}
			case "kill":
				if killed == nil {
					killed = n
					c.kill(n.ID)
					c.AddNode()
				}
			case "drain":
				n.Draining = true
				c.AddNode()
			case "join":
				c.AddNode()
			case "replicas":
				c.Replicas = placement.MinReplicas + placement.MaxReplicas - c.Replicas
				c.AddNode()
				c.AddNode()
			case "controller":
				c.replaceController()
			}
			run(time.Duration(rapid.IntRange(1, 24).Draw(t, "ticks")) * tick)
		}
		c.Load, c.config.StepFailure = nil, 0
		for tries := 0; len(run(35*second)) > 0; tries++ {
			if tries == 4 {
				t.Fatalf("still busy: %v", c.events)
			}
		}
		for _, p := range c.all() {
			for _, r := range p.Replicas {
				if n := c.Node(r.Node); len(p.Replicas) != c.Replicas || r.Learner || n.down || n.Draining {
					t.Fatalf("partition %d has the replicas %+v", p.ID, p.Replicas)
				}
			}
		}
	})
}
