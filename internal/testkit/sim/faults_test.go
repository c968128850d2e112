package sim

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

// The scenarios here are faults that users have reported against other stores.

func TestAStarvedNodeIsNotTakenForOneWithSlowLinks(t *testing.T) {
	s := tell(t, Config{Nodes: 3, Partitions: 3})
	s.Node(1).RoundTrip, s.Node(1).CPUWait = 70*time.Millisecond, 10*time.Millisecond
	s.still("a node answers late because it waits for a CPU", 10*second)
}

func TestPauseInLoadCausesNoMerge(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Policy.CoolDown = 15 * second
	s.Load = badBoundary(5000)
	s.run("load", 30*second)
	s.wantPartitions(3, 5)
	for range 3 {
		s.Load = nil
		s.still("a pause", 10*second)
		s.Load = badBoundary(5000)
		s.still("load again", 5*second)
	}
}

func TestIndivisibleKeyThenZipfComeToRest(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	s.Load = []Stream{{Rate: 5000, Pick: one(viralKey), Writes: 1}, {Rate: 600, Pick: everywhere}}
	s.run("writes to one key", 30*second)
	s.still("the same", 30*second)
	s.wantPartitions(12, 14)
	s.wantExplained(viralKey, "no boundary divides one key")

	s.Load = []Stream{{Rate: 8000, Pick: zipf(10_000, 0.99), Writes: 0.5}}
	s.run("Zipf", 75*second)
	s.still("the same", 45*second)
	s.wantEven(1.15)
	s.wantPartitions(12, 24)
}

func TestScansAcrossANarrowRangeDoNotShredIt(t *testing.T) {
	s := tell(t, Config{Nodes: 6})
	s.Load = []Stream{{Rate: 3000, Pick: Uniform(viralKey, viralKey+20), ScanKeys: 100}}
	events := s.run("scans of 100 keys that all begin within 20", 20*second)
	s.still("the same", 40*second)
	s.wantPartitions(1, 2)
	if count(events, placement.SpreadReads) != 1 {
		t.Error("the scans were not spread over the replicas")
	}
	s.wantExplained(viralKey, "would cross any new boundary")
}

func TestShortScansDoNotPreventASplit(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{{Rate: 4000, Pick: onePercent, ScanKeys: 100}}
	s.wantFirst(s.run("short scans all over a range", 30*second), placement.Split, 5*second)
	s.still("the same", 10*second)
	s.wantEven(1.1)
}

func TestSmallAndLargeWritesAreBothHeat(t *testing.T) {
	s := tell(t, Config{Nodes: 3, Partitions: 3})
	s.Load = []Stream{{Rate: 5000, Pick: onePercent, Writes: 1, ValueBytes: 8}}
	s.wantFirst(s.run("many writes of 8 bytes", 10*second), placement.Split, 5*second)
	s.Load = nil
	s.run("idle", 5*second)
	s.Load = []Stream{{Rate: 60, Pick: Uniform(Keys*80/100, Keys*81/100), Writes: 1, ValueBytes: 512 << 10}}
	s.wantFirst(s.run("few writes of 512 KiB", 20*second), placement.Split, 21*second)
	s.run("the same", 60*second)
	s.still("the same", 60*second)
	s.wantEven(1.3)
}

func TestLeadersLeaveANodeWithSlowLinksAndStayAway(t *testing.T) {
	s := tell(t, Config{Nodes: 3, Partitions: 6})
	s.Policy.CoolDown = 20 * second
	s.Load = []Stream{{Rate: 3000, Pick: everywhere, Writes: 0.5}}
	s.Node(1).RoundTrip = 80 * time.Millisecond
	s.run("node 1's links are slow", 10*second)
	s.still("for more than a cool-down", 40*second)
	s.Node(1).RoundTrip = time.Millisecond
	s.still("they have just recovered", 15*second)
	if leaders, _ := s.holdings(1); leaders > 0 || s.system.Leader == 1 {
		t.Errorf("node 1 still leads %d partitions, and node %d the system partition", leaders, s.system.Leader)
	}
	s.run("they have been fast for a cool-down", 20*second)
	if leaders, _ := s.holdings(1); leaders == 0 {
		t.Error("node 1 was given no lead again")
	}
}

func TestBulkLoadStaysBoundedWhileANodeJoins(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Policy.Adaptive, s.Policy.SplitBytes = placement.Off, 64<<20
	s.Load = []Stream{{Rate: 320, Pick: everywhere, Writes: 1, ValueBytes: 64 << 10, Inserts: true}}
	for i := range 30 {
		if i == 2 {
			s.AddNode()
		}
		if _, err := s.Run(second); err != nil {
			t.Fatal(err)
		}
		for _, p := range s.partitions {
			if p.SizeBytes > 2*s.Policy.SplitBytes {
				t.Fatalf("partition %d holds %d bytes", p.ID, p.SizeBytes)
			}
		}
	}
	s.Load = nil
	s.run("after 20 MiB a second for 30 s", 20*second)
	s.still("idle", 10*second)
	if _, replicas := s.holdings(4); replicas < len(s.partitions)/2 {
		t.Errorf("the new node holds %d of %d partitions", replicas, len(s.partitions))
	}
}

func TestJoiningNodeIsFilledAFewCopiesAtATime(t *testing.T) {
	s := tell(t, Config{Nodes: 3, Partitions: 40, DataBytes: 8 << 30})
	s.AddNode()
	for range 4 * 80 {
		if _, err := s.Run(tick); err != nil {
			t.Fatal(err)
		}
		incoming := 0
		for _, j := range s.running {
			if j.step.Copies() {
				incoming++
			}
		}
		if incoming > s.Policy.MaxCopies {
			t.Fatalf("%d copies at once", incoming)
		}
	}
	s.still("after 80 s", 10*second)
	if leaders, replicas := s.holdings(4); leaders != 10 || replicas != 30 {
		t.Errorf("the new node leads %d and holds %d, want 10 and 30", leaders, replicas)
	}
}
