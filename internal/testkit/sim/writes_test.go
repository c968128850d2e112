package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func on(key string, kind pb.Kind, rate float64) Named {
	return Named{Rate: rate, Kind: kind, Key: func(*rand.Rand, time.Time) string { return key }}
}

// timestamps returns puts whose keys are times, which arrive up to 50 ms out of order.
func timestamps(prefix string, rate float64, falling bool) Named {
	return Named{Rate: rate, Kind: pb.Kind_KIND_PUT, Key: func(r *rand.Rand, now time.Time) string {
		at := now.UnixNano() - r.Int64N(50e6)
		if falling {
			at = math.MaxInt64 - at
		}
		return fmt.Sprint(prefix, at)
	}}
}

func only(events []Event, actions ...placement.Action) []Event {
	return slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return !slices.Contains(actions, e.Action) })
}

func (s *story) wantCount(events []Event, action placement.Action, want int) {
	s.t.Helper()
	if got := only(events, action); len(got) != want {
		s.t.Errorf("want %d of %s, got %v", want, action, got)
	}
}

func (s *story) wantSaid(key, words string) {
	s.t.Helper()
	text := s.planner.Explain(s.homeOf(key))
	fmt.Fprintf(&s.text, "explain: %s\n\n", text)
	if !strings.Contains(text, words) {
		s.t.Errorf("the explanation lacks %q: %s", words, text)
	}
}

// wantSplitsAtLaneEdges wants no boundary inside a lane, or under a prefix of lane 0.
func (s *story) wantSplitsAtLaneEdges(prefix string) {
	s.t.Helper()
	for _, p := range s.partitions {
		if _, lane, key := p.Range.Start.Decode(); lane != 0 && len(key) > 0 || len(key) > len(prefix) && strings.HasPrefix(string(key), prefix) {
			s.t.Errorf("partition %d starts at %s", p.ID, p.Range.Start)
		}
	}
}

func TestASequenceIsBucketedAndItsLanesMergeWhenItEnds(t *testing.T) {
	s := tell(t, sixCapped)
	s.Policy.CoolDown = 30 * second
	s.run("idle", 3*second)
	s.Named = []Named{timestamps("t/", 6000, false)}
	events := s.run("rising keys", 9*second)
	s.wantFirst(events, placement.Split, (3+2)*second)
	s.wantFirst(only(events, placement.Bucket), placement.Bucket, (3+5)*second)
	if at := slices.IndexFunc(events, func(e Event) bool { return e.Action == placement.Bucket }); count(events[:max(at, 0)], placement.MoveReplica) < 9 {
		t.Error("the sequence was bucketed before its lanes were in place")
	}
	s.wantCount(events, placement.Bucket, 1)
	s.wantCount(events, placement.Split, 1)
	s.still("the same", 45*second)
	s.wantEven(1.05)
	s.wantSplitsAtLaneEdges("t/")
	s.wantSaid("t/9", "hashed over lanes")

	s.Named = nil
	s.run("quiet", 150*second)
	s.wantPartitions(12, 12)
	s.Named = []Named{timestamps("t/", 6000, false)}
	s.wantCount(s.run("the sequence goes on", 12*second), placement.Bucket, 0)
	s.run("the same", 5*second)
	s.wantEven(1.05)
}

func TestLanesDivideEvenlyAmongAnyNumberOfNodes(t *testing.T) {
	for _, config := range []Config{{Nodes: 2}, {Nodes: 3}, {Nodes: 4}, {Nodes: 5}, {Nodes: 6, Zones: []string{"a", "b", "c"}}, {Nodes: 13}} {
		config.Seed = *seed
		c := New(config)
		c.Named = []Named{timestamps("t/", 5000, true)}
		_, err := c.Run(20 * second)
		later, lateErr := c.Run(15 * second)
		if answered, spent := c.imbalance(); err != nil || lateErr != nil || len(later) > 0 || max(answered, spent) > 1.08 || len(c.partitions) > config.Nodes+2 {
			t.Errorf("%d nodes: %d partitions, at %.2f× and %.2f× the mean, and then %v (%v, %v)", config.Nodes, len(c.partitions), answered, spent, later, err, lateErr)
		}
	}
}

func TestSeveralSequencesBesideOtherLoadComeToRest(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12, StepFailure: 0.1})
	s.Load = []Stream{{Rate: 2000, Pick: everywhere, Writes: 0.5}}
	s.Named = []Named{timestamps("t/1/", 2000, false), timestamps("t/2/", 2000, true), timestamps("t/3/", 60, false)}
	s.run("two hot sequences and a slow one", 40*second)
	s.still("the same", 20*second)
	s.wantEven(1.12)
	s.wantSplitsAtLaneEdges("t/1/")
	for key, want := range map[string]bool{"t/1/9": true, "t/2/1": true, "t/3/9": false} {
		if bucketed := s.homeOf(key).Lane() != 0; bucketed != want {
			t.Errorf("%s is bucketed: %t", key, bucketed)
		}
	}
}

func TestLanesAreScatteredAgainWhenNoSingleMoveHelps(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	s.Load = []Stream{{Rate: 2000, Pick: everywhere, Writes: 0.5}}
	s.Named = []Named{timestamps("t/", 4000, false)}
	s.run("rising keys beside other load", 10*second)
	// While the lanes are held with one on the wrong node, other load fills the node that it left.
	for i := range keyspace.Lane(6) {
		s.owner(keyspace.Encode(tenant, 1+i, nil)).OperatorMoved = s.now()
	}
	lane := s.owner(keyspace.Encode(tenant, 1, nil))
	lane.Leader = without(lane.Replicas, lane.Leader)[0].Node
	s.Policy.CoolDown = 8 * second
	s.run("one node leads two lanes", 40*second)
	s.still("the same", 10*second)
	s.wantEven(1.15)
}

func TestANewControllerFinishesSpreadingLanes(t *testing.T) {
	s := tell(t, sixCapped)
	s.Named = []Named{timestamps("t/", 6000, false)}
	for len(s.partitions) == 12 && s.elapsed < 10*second {
		s.run("rising keys", second/2)
	}
	s.replaceController()
	s.run("under a new controller", 30*second)
	s.still("the same", 15*second)
	s.wantEven(1.15)
	s.wantSplitsAtLaneEdges("t/")
}

func TestASequenceThatMayNotBeBucketedIsNotChased(t *testing.T) {
	s := tell(t, Config{Nodes: 6})
	s.Policy.Remedies = map[placement.Action]placement.Mode{placement.Bucket: placement.Observe}
	s.Named = []Named{timestamps("t/", 4000, false)}
	events := s.run("rising keys", 45*second)
	s.wantCount(events, placement.Split, 0)
	if proposed := only(events, placement.Bucket); len(proposed) != 1 || !proposed[0].Observed {
		t.Errorf("want one proposal, got %v", proposed)
	}
	s.wantSaid("t/9", "remedy.bucket is set to observe")
}

func TestATenantWithAllItsSpansIsToldWhyItGetsNoMore(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	for i := range keyspace.MaxSpans {
		s.bucket(keyspace.KeyRange(tenant, 0, fmt.Appendf(nil, "s/%04d/", i), fmt.Appendf(nil, "s/%04d0", i)), 6, "")
	}
	s.Named = []Named{timestamps("t/", 2000, false)}
	if events := s.run("rising keys", 20*second); len(events) != 1 || !events[0].Observed || !strings.Contains(events[0].String(), "1,024 bucketed spans") {
		t.Errorf("want one event that says why, got %v", events)
	}
}

func TestAHashedTenantIsSplitAtLaneEdges(t *testing.T) {
	s := tell(t, Config{Nodes: 6})
	s.bucket(keyspace.KeyRange(tenant, 0, nil, nil), 6, "")
	s.Named = []Named{{Rate: 5000, Kind: pb.Kind_KIND_PUT, Key: func(r *rand.Rand, _ time.Time) string { return fmt.Sprint(r.Uint64()) }}}
	s.run("even writes", 15*second)
	s.still("the same", 15*second)
	s.wantEven(1.05)
	s.wantSplitsAtLaneEdges("")
}

func TestKeysThatHashIntoOneLaneAreCuredBySplittingIt(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.bucket(keyspace.KeyRange(tenant, 0, nil, nil), 6, "/")
	s.Named = []Named{{Rate: 5000, Kind: pb.Kind_KIND_GET, Key: func(r *rand.Rand, _ time.Time) string { return fmt.Sprint("whale/", r.Uint64()) }}}
	s.run("reads of one entity", 20*second)
	s.still("the same", 15*second)
	s.wantEven(1.12)
}

func TestSequencesThatHashIntoOneLaneAreSplitApartButNotChased(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.bucket(keyspace.KeyRange(tenant, 0, nil, nil), 6, "/")
	for _, feed := range []string{"whale/a/", "whale/b/", "whale/c/"} {
		s.Named = append(s.Named, timestamps(feed, 1500, false))
	}
	s.run("three feeds of one entity", 20*second)
	s.still("the same", 15*second)
	s.wantEven(1.1)
	s.wantPartitions(3, 3)
}

func TestAWriteHotKeyIsFunnelledAndReleased(t *testing.T) {
	s := tell(t, sixCapped)
	s.Policy.CoolDown = 20 * second
	s.run("idle", 3*second)
	s.Named = []Named{on("stock", pb.Kind_KIND_PUT, 3000)}
	s.Named[0].Conflicts = 0.9
	events := s.run("writes with if_version", 20*second)
	s.wantFirst(events, placement.FunnelWrites, (3+2)*second)
	s.wantCount(events, placement.Split, 0)
	if len(events) > 0 && !strings.Contains(events[0].String(), "Increment") {
		t.Errorf("the event gives no advice: %s", events[0])
	}
	s.wantSaid("stock", "funnel-writes")
	s.Named = nil
	s.still("a pause", 15*second)
	s.wantCount(s.run("quiet", 10*second), placement.Release, 1)
}

func TestACounterIsSaltedOnlyIfFunnellingIsNotEnough(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	s.Policy.CoolDown, s.Policy.SaltFloor = 20*second, 2000
	s.Named = []Named{on("likes", pb.Kind_KIND_ADD, 6000), on("likes", pb.Kind_KIND_GET, 10)}
	s.Named[0].Summed = 10
	events := s.run("Adds that sum well", 10*second)
	s.wantFirst(events, placement.FunnelWrites, 2*second)
	s.wantCount(events, placement.Salt, 0)
	s.wantSaid("likes", "salt-floor")

	s.Named[0].Summed = 1
	events = s.run("Adds that do not", 10*second)
	s.wantCount(events, placement.Salt, 1)
	s.wantCount(events, placement.Split, 1)
	s.still("the same", 30*second)
	s.wantEven(1.05)
	s.wantSaid("likes", "6 stripes")

	s.Named = nil
	s.wantCount(s.run("quiet", 150*second), placement.Unsalt, 1)
	s.wantPartitions(12, 12)
}

func TestACounterBelowTheFloorIsSaltedWhenItsLeaderAloneIsShortOfCPU(t *testing.T) {
	s := tell(t, Config{Nodes: 6, Partitions: 12})
	s.Policy.CoolDown = 20 * second
	s.Named = []Named{on("likes", pb.Kind_KIND_ADD, 3000)}
	for _, n := range s.nodes {
		n.CPUWait = 4 * time.Millisecond
	}
	s.wantCount(s.run("every node is short of CPU", 10*second), placement.Salt, 0)

	for _, n := range s.nodes {
		if n.answered == 0 {
			n.CPUWait = time.Millisecond
		}
	}
	s.wantCount(s.run("the others are not", 10*second), placement.Salt, 1)

	for _, n := range s.nodes {
		n.CPUWait = 0
	}
	s.still("the stripes have relieved it", 60*second)
	s.wantSaid("likes", "6 stripes")

	s.Named[0] = on("likes", pb.Kind_KIND_ADD, 600)
	s.wantCount(s.run("a fifth of the load", 40*second), placement.Unsalt, 1)
}

func TestACounterThatWouldNotGainIsOnlyFunnelled(t *testing.T) {
	adds := on("likes", pb.Kind_KIND_ADD, 3000)
	for why, test := range map[string]struct {
		nodes int
		load  []Named
	}{
		"no more than 3 nodes":  {3, []Named{adds}},
		"read too often":        {6, []Named{adds, on("likes", pb.Kind_KIND_GET, 2500)}},
		"writes other than Add": {6, []Named{adds, on("likes", pb.Kind_KIND_INCREMENT, 30)}},
	} {
		c := New(Config{Seed: *seed, Nodes: test.nodes})
		c.Policy.SaltFloor, c.Named = 1000, test.load
		events, err := c.Run(10 * second)
		said := c.planner.Explain(c.homeOf("likes"))
		if remedies := only(events, placement.Salt, placement.FunnelWrites); err != nil || len(remedies) != 1 || remedies[0].Action != placement.FunnelWrites || !strings.Contains(said, why) {
			t.Errorf("%s: the remedies are %v (%v), explained so: %s", why, remedies, err, said)
		}
	}
}

func TestSaltsThatExactCallsKeepEndingGetRare(t *testing.T) {
	s := tell(t, Config{Nodes: 6})
	s.Policy.SaltFloor = 500
	s.Named = []Named{on("likes", pb.Kind_KIND_ADD, 1000)}
	var salts int
	for range 30 {
		events, err := s.Run(4 * second)
		if err != nil {
			t.Fatal(err)
		}
		salts += len(only(events, placement.Salt))
		clear(s.salts)
	}
	if salts < 2 || salts > 6 {
		t.Errorf("it was salted %d times in two minutes, want 2 to 6", salts)
	}
	s.wantSaid("likes", "refused or undone")
}

func TestAnOperatorsSaltIsSpreadAndStays(t *testing.T) {
	s := tell(t, Config{Nodes: 6})
	s.Policy.CoolDown, s.Policy.Adaptive = 10*second, placement.Off
	s.salt(s.homeOf("likes"), 6, true)
	s.run("no load", 30*second)
	s.Policy.Adaptive = placement.On
	s.wantCount(s.run("adaptive on", 30*second), placement.Merge, 0)
	s.Named = []Named{on("likes", pb.Kind_KIND_ADD, 400)}
	s.still("light load", 20*second)
	s.wantEven(1.1)
}

// To one node, leaders that come and go look like load that moves across the keys.
func TestLeadersThatMoveAreNoSequence(t *testing.T) {
	t.Parallel()
	for run := range uint64(3) {
		config := sixCapped
		config.Seed, config.ReportLoss, config.ReportDelay = *seed+run, 0.1, 300*time.Millisecond
		c := New(config)
		c.Load = []Stream{{Rate: 8000, Pick: everywhere, Writes: 0.5}}
		for c.elapsed < 16*second {
			c.Node(1).Draining = c.elapsed >= 5*second
			if _, err := c.Run(tick); err != nil || len(c.snapshot.Load.Sequences) > 0 {
				t.Fatalf("seed %d, at %s: the sequences are %+v (%v)", config.Seed, c.elapsed, c.snapshot.Load.Sequences, err)
			}
		}
	}
}
