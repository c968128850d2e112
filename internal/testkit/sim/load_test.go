package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

const (
	second   = time.Second
	viralKey = Keys / 5
)

var (
	everywhere = Uniform(0, Keys)
	// onePercent lies inside one of twelve equal partitions.
	onePercent = Uniform(Keys*35/100, Keys*36/100)
	// sixCapped is the cluster of the skew benchmark.
	sixCapped = Config{Nodes: 6, Partitions: 12, DataBytes: 25 << 20, Capacity: 3000}
)

func badBoundary(rate float64) []Stream {
	return []Stream{{Rate: rate, Pick: onePercent, Writes: 0.5, ValueBytes: 256}}
}

func TestEvenLoadCausesNoSteps(t *testing.T) {
	s := tell(t, sixCapped)
	s.Load = []Stream{{Rate: 20_000, Pick: everywhere, Writes: 0.5, ValueBytes: 256}}
	s.still("even load", 90*second)
	s.wantExplained(0, "nothing to relieve")
}

func TestLoadBelowTheFloorIsLeftAlone(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{{Rate: 400, Pick: onePercent}}
	s.still("light load on one node", 30*second)
	s.wantExplained(0, "below the hot-floor")
}

func TestOneNodeNeverSplitsForLoad(t *testing.T) {
	s := tell(t, Config{Nodes: 1})
	s.Load = badBoundary(5000)
	s.still("heavy load with nowhere to go", 15*second)
}

func TestReadHotRangeIsSplitOverThreeNodes(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.run("idle", 3*second)
	s.Load = []Stream{{Rate: 6000, Pick: onePercent}}
	s.wantFirst(s.run("reads of one range", 20*second), placement.Split, (3+2)*second)
	s.still("the same", 40*second)
	s.wantEven(1.1)
	s.wantPartitions(3, 5)
}

func TestBadBoundaryIsSpreadOverSixNodes(t *testing.T) {
	s := tell(t, sixCapped)
	s.run("idle", 3*second)
	s.Load = badBoundary(20_000)
	s.wantFirst(s.run("all load in 1% of the keys", 12*second), placement.Split, (3+2)*second)
	s.run("the same", 3*second)
	s.wantEven(1.25)
	s.run("the same", 30*second)
	s.still("the same", 60*second)
	s.wantEven(1.1)
	s.wantPartitions(17, 20)
}

func TestGrowingFromThreeNodesToSixAndCoolingDown(t *testing.T) {
	s := tell(t, Config{Nodes: 3, DataBytes: 25 << 20, Capacity: 3000})
	s.Policy.CoolDown = 30 * second
	s.Load = badBoundary(20_000)
	s.run("three nodes", 15*second)
	s.addNodes(3)
	s.run("six nodes", 45*second)
	s.still("the load holds for two cool-downs", 60*second)
	s.wantEven(1.1)

	s.Load = nil
	s.still("no load", 29*second)
	s.run("no load for a cool-down", 20*second)
	s.wantPartitions(1, 1)
	s.still("no load", 60*second)
	s.wantHealthy()
}

func TestViralKeyIsSpreadAndReleased(t *testing.T) {
	s := tell(t, sixCapped)
	s.Policy.CoolDown = 20 * second
	background := Stream{Rate: 2000, Pick: everywhere, ValueBytes: 256}
	s.Load = []Stream{background}
	s.still("even load", 5*second)
	s.Load = []Stream{background, {Rate: 18_000, Pick: one(viralKey), Writes: 0.001, ValueBytes: 256}}
	events := s.run("nine reads in ten are of one key", 5*second)
	s.wantFirst(events, placement.SpreadReads, 5*second+2500*time.Millisecond)
	if len(events) != 1 {
		t.Errorf("%d steps, want the one", len(events))
	}
	s.replaceController()
	s.still("the same, under a new controller", 25*second)
	s.wantEven(1.1)
	s.wantExplained(viralKey, "Every node answers its reads")

	s.Load = []Stream{background}
	s.still("the key has cooled", 19*second)
	s.wantExplained(viralKey, "is released in")
	s.wantFirst(s.run("for a cool-down", 5*second), placement.Release, s.elapsed)
}

func TestMovingHotspotLeavesFewPartitions(t *testing.T) {
	s := tell(t, sixCapped)
	s.Policy.CoolDown = 30 * second
	for i := range Key(5) {
		from := Keys * (3 + 17*i) / 100
		s.Load = []Stream{{Rate: 18_000, Pick: Uniform(from, from+Keys/100), Writes: 0.5}, {Rate: 2000, Pick: everywhere}}
		s.run("the heat moves", 15*second)
		s.run("it stays", 5*second)
		s.wantEven(1.3)
	}
	s.wantPartitions(17, 36)
}

// movingHeat puts nine tenths of the load on a narrow range, which lies elsewhere on each call.
func (s *story) movingHeat(stay Key, rate float64) {
	from := Keys * ((3 + 17*stay) % 99) / 100
	s.Load = []Stream{{Rate: 0.9 * rate, Pick: Uniform(from, from+Keys/100), Writes: 0.5, Grain: 2}, {Rate: 0.1 * rate, Pick: everywhere, Writes: 0.5}}
}

func TestHeatThatHarmsNobodyCostsNoStepUntilItLasts(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	s.Load = []Stream{{Rate: 4000, Pick: everywhere, Writes: 0.5}}
	s.still("even load that the nodes have room for", 12*second)
	for stay := range Key(3) {
		s.movingHeat(stay, 4000)
		s.still("the heat moves, and the cluster serves as much as before", 20*second)
	}
	s.wantExplained(Keys*37/100, "a step would gain little")
	s.wantFirst(s.run("the heat stays", 15*second), placement.Split, s.elapsed)
}

// The long run of the benchmarks begins with one partition, and the heat moves from the start.
func TestALongRunOfMovingHeatKeepsFewPartitions(t *testing.T) {
	s := tell(t, Config{Nodes: 6, DataBytes: 25 << 20})
	most := 0
	for stay := range Key(20) {
		key, from := Keys*((62+29*stay)%100)/100, Keys*((37+29*stay)%100)/100
		s.Load = []Stream{
			{Rate: 2250, Pick: one(key), Grain: 8}, {Rate: 2250, Pick: Uniform(from, from+Keys/100), Writes: 0.5, Grain: 4}, {Rate: 500, Pick: everywhere, Grain: 4},
		}
		if _, err := s.Run(20 * second); err != nil {
			t.Fatal(err)
		}
		most = max(most, len(s.partitions))
	}
	fmt.Fprintf(&s.text, "at most %d partitions in 20 stays\n", most)
	if most > 25 {
		t.Errorf("%d partitions, want at most 25", most)
	}
}

// fullSix returns six nodes that even load has filled.
func fullSix(t *testing.T) *story {
	s := tell(t, Config{Nodes: 6, Partitions: 6, DataBytes: 25 << 20, Capacity: 3000})
	for _, n := range s.nodes {
		n.CPUWait = 4 * time.Millisecond
	}
	s.Load = []Stream{{Rate: 20_000, Pick: everywhere, Writes: 0.5}}
	s.still("even load that fills the nodes", 15*second)
	return s
}

func TestASurgeIsSharedOutQuicklyByCopyingOnlySmallPieces(t *testing.T) {
	s := fullSix(t)
	s.movingHeat(2, 20_000)
	s.Load[0].Grain = 1
	events := s.run("most of it goes to one range", 6*second)
	s.wantFirst(events, placement.Split, 15*second+2500*time.Millisecond)
	for _, e := range events[1:] {
		if p := s.owner(e.Range.Start); !e.Copies() && !events[0].Range.Overlaps(e.Range) || e.Copies() && p.SizeBytes > 256<<10 {
			t.Errorf("a partition of %d bytes that is mostly cold was moved: %s", p.SizeBytes, e)
		}
	}
	s.run("the same", 3*second)
	s.wantEven(1.3)
}

func TestASurgeBesideASpreadKeyGetsOnlyItsShareOfTheNodes(t *testing.T) {
	s := fullSix(t)
	s.Load = []Stream{{Rate: 9000, Pick: one(viralKey), Grain: 8}, {Rate: 11_000, Pick: onePercent, Writes: 0.5}}
	events := s.run("a key and a range take about half of it each", 3*second)
	split := slices.IndexFunc(events, func(e Event) bool { return e.Action == placement.Split })
	if split < 0 || len(events[split].SplitAt)+1 != 4 {
		t.Errorf("want a split into four pieces, got %v", events)
	}
}

func TestAFullClusterThatHasItsThroughputBackCopiesNoMore(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	for _, n := range s.nodes {
		n.CPUWait = 4 * time.Millisecond
	}
	s.Load = []Stream{{Rate: 4000, Pick: everywhere, Writes: 0.5}}
	s.still("even load that fills the nodes", 15*second)
	s.Policy.Remedies = map[placement.Action]placement.Mode{placement.MoveReplica: placement.Off}
	s.movingHeat(0, 2000)
	s.wantFirst(s.run("one node takes most of it, and throughput halves", 3*second), placement.Split, s.elapsed)
	s.movingHeat(0, 4400)
	s.run("the split alone makes up for it", 4*second)
	s.Policy.Remedies = nil
	if moves := count(s.run("replicas may move, and three nodes still take nearly all", 20*second), placement.MoveReplica); moves > 0 {
		t.Errorf("%d replicas were moved, want none", moves)
	}
	s.movingHeat(0, 2000)
	s.wantFirst(s.run("throughput halves again", 6*second), placement.MoveReplica, s.elapsed)
}

func TestAFloodOnOneKeyCausesNoLargeCopyAmongTheOtherNodes(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 6, DataBytes: 25 << 20})
	s.Load = []Stream{{Rate: 3000, Pick: everywhere, Writes: 0.5}}
	s.still("even load that the nodes have room for", 15*second)
	s.Load = append(s.Load, Stream{Rate: 3000, Pick: one(viralKey), Writes: 1})
	leader := s.Node(s.owner(viralKey.address()).Leader)
	leader.CPUWait = 3 * time.Millisecond
	events := s.run("one key takes as much again, and its leader runs out of CPU", 20*second)
	s.wantFirst(events, placement.FunnelWrites, (15+2)*second)
	s.wantCount(events, placement.MoveReplica, 0)
	if !slices.ContainsFunc(s.partitions, func(p *partition) bool {
		return strings.Contains(s.planner.Explain(p.from.address()), "is far busier")
	}) {
		t.Error("no explanation says why the copies wait")
	}
	leader.CPUWait = 0
	s.wantFirst(s.run("the nodes have CPU to spare again", 65*second), placement.MoveReplica, s.elapsed)
}

func TestHeatThatKeepsMovingOnIsLeftAloneUntilItStays(t *testing.T) {
	s := fullSix(t)
	s.movingHeat(0, 20_000)
	s.run("heat that nothing is known of", 5*second)
	for stay := Key(1); stay < 5; stay++ {
		s.movingHeat(stay, 20_000)
		for _, e := range s.run("it moves on after 5 s", 5*second) {
			if e.Diagnosis != "" && e.At > 22*second {
				t.Errorf("chased it: %s", e)
			}
		}
	}
	s.wantExplained(Keys*71/100, "the last heat moved on after")
	if count(s.run("it stays", 6*second), placement.Split) == 0 {
		t.Error("want a split")
	}
}

func TestAClusterFinishesItsOwnLayoutUnderEvenLoad(t *testing.T) {
	s := tell(t, Config{Nodes: 6, DataBytes: 25 << 20, Capacity: 3000})
	for _, n := range s.nodes {
		n.CPUWait = 4 * time.Millisecond
	}
	s.Load = []Stream{{Rate: 20_000, Pick: everywhere, Writes: 0.25}}
	s.run("even load that fills one node", 25*second)
	s.still("the same", 30*second)
	s.wantEven(1.15)
	s.wantPartitions(6, 7) // the first split goes by samples, so one finer piece may be needed
}

func TestABriefDipOnAFullClusterCausesNoStep(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	for _, n := range s.nodes {
		n.CPUWait = 4 * time.Millisecond
	}
	s.Load = []Stream{{Rate: 4000, Pick: everywhere, Writes: 0.5}}
	s.still("even load that fills the nodes", 15*second)
	s.movingHeat(0, 3800)
	s.still("one node takes most of it, and serves nearly as much", 35*second)
	s.movingHeat(0, 2400)
	s.still("a dip", second)
	s.movingHeat(0, 3800)
	s.still("the dip is over", 5*second)
	s.movingHeat(0, 1800)
	s.wantFirst(s.run("throughput halves", 4*second), placement.Split, s.elapsed)
}

func TestAnUnevenLoadBelowTheFloorIsNotTakenForTheBestThatTheClusterCanDo(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 6})
	for _, n := range s.nodes {
		n.CPUWait = 4 * time.Millisecond
	}
	s.Load = []Stream{{Rate: 1200, Pick: Uniform(0, Keys/2)}}
	s.still("three slow nodes take all the load, just below the floor", 15*second)
	s.Load = []Stream{{Rate: 1800, Pick: Uniform(0, Keys/2)}}
	s.wantFirst(s.run("it rises above the floor", 8*second), placement.Split, s.elapsed)
}

func TestHeatThatStarvesItsNodeIsSharedOutAtOnce(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	s.Load = []Stream{{Rate: 4000, Pick: everywhere, Writes: 0.5}}
	s.still("even load that the nodes have room for", 12*second)
	s.movingHeat(0, 4000)
	s.Node(s.owner((Keys * 3 / 100).address()).Leader).CPUWait = 5 * time.Millisecond
	s.wantFirst(s.run("one node takes most of it, and runs out of CPU", 5*second), placement.Split, (12+3)*second)
}

func TestOneSplitSharesAHotRangeAmongItsReplicas(t *testing.T) {
	s := tell(t, Config{Nodes: 3, Partitions: 3, Capacity: 3000})
	s.Load = []Stream{{Rate: 20_000, Pick: everywhere}}
	s.still("even load that fills the nodes", 10*second)
	s.Load = []Stream{{Rate: 20_000, Pick: onePercent}}
	events := s.run("all of it goes to one range", 10*second)
	s.wantFirst(events, placement.Split, (10+3)*second)
	if len(events) != 1 {
		t.Errorf("%d steps, want the one", len(events))
	}
	s.still("the same", 10*second)
	s.wantEven(1.15)
}

func TestALargeReplicaIsNotCopiedForHeatThatSoonMovesOn(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 6, DataBytes: 1200 << 20, Capacity: 3000})
	s.Policy.Remedies = map[placement.Action]placement.Mode{placement.Split: placement.Off, placement.MoveLeader: placement.Off}
	s.Load = []Stream{{Rate: 6000, Pick: Uniform(0, Keys/2), Writes: 1, Grain: 2}}
	s.still("writes to three partitions of 200 MiB, which share a node", 8*second)
	s.wantExplained(Keys*2/5, "may be gone before that pays")
	s.wantFirst(s.run("they go on for longer than a copy takes", 30*second), placement.MoveReplica, s.elapsed)
}

func TestSwingingLoadIsNotChased(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	swing := func(r *rand.Rand) Key {
		if r.IntN(3) > 0 {
			return everywhere(r)
		}
		quarter := Key(s.elapsed/second) % 4
		return Uniform(quarter*Keys/4, (quarter+1)*Keys/4)(r)
	}
	s.Load = []Stream{{Rate: 4000, Pick: swing}}
	s.run("a third of the load circles the keys every 4 s", 90*second)
	s.still("the same", 60*second)
	s.wantEven(1.15)
	s.wantPartitions(3, 8)
}

func TestObserveOnlySaysWhatItWouldDo(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Policy.Adaptive = placement.Observe
	s.Load = append(badBoundary(4000), Stream{Rate: 2000, Pick: one(viralKey)})
	events := s.run("a hot range and a hot key", 30*second)
	for _, e := range events {
		if !e.Observed {
			t.Errorf("executed %s", e)
		}
	}
	if count(events, placement.Split) != 1 || count(events, placement.SpreadReads) != 1 {
		t.Errorf("want one proposal to split and one to spread")
	}
	s.wantExplained(viralKey, "adaptive is set to observe")

	s.Policy.Adaptive = placement.Off
	s.still("adaptive off", 70*second)
	s.wantExplained(viralKey, "adaptive is set to off")
}

func TestReadsOfARangeAreSpreadWhenItMayNotSplit(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Policy.Remedies = map[placement.Action]placement.Mode{placement.Split: placement.Off}
	s.Load = []Stream{{Rate: 4000, Pick: onePercent, Writes: 0.02}}
	s.wantFirst(s.run("reads of one range", 6*second), placement.SpreadReads, 5*second)
	s.still("the same", 20*second)
	s.wantEven(1.1)

	s.Policy.Remedies[placement.SpreadReads] = placement.Off
	s.wantFirst(s.run("spread-reads is turned off", second), placement.Release, s.elapsed)
}

func TestHalfOfAllReportsLostAndStepsFailing(t *testing.T) {
	config := sixCapped
	config.ReportLoss, config.ReportDelay, config.StepFailure = 0.5, 1500*time.Millisecond, 0.2
	s := tell(t, config)
	s.Load = badBoundary(20_000)
	s.run("all load in 1% of the keys", 90*second)
	s.still("the same", 45*second)
	s.wantEven(1.15)
	s.wantHealthy()
}
