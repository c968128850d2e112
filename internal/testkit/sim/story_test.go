package sim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")
	seed   = flag.Uint64("seed", 0, "run the scenarios with this seed, and check all but their golden files")
)

// story is a scenario that asserts what must hold and writes down what happened.
// The record is compared with a golden file, so a change in the planner's behaviour
// or wording shows in review even when every assertion still holds.
type story struct {
	*Cluster
	t    *testing.T
	text strings.Builder
}

// tell starts a story. Unless it says otherwise, one report in ten is lost and the
// others are up to 300 ms late.
func tell(t *testing.T, config Config) *story {
	t.Parallel()
	config.Seed = *seed
	if config.ReportLoss == 0 {
		config.ReportLoss, config.ReportDelay = 0.1, 300*time.Millisecond
	}
	s := &story{Cluster: New(config), t: t}
	t.Cleanup(s.compare)
	return s
}

func (s *story) compare() {
	got, path := s.text.String(), filepath.Join("testdata", strings.TrimPrefix(s.t.Name(), "Test")+".txt")
	if s.t.Failed() {
		s.t.Logf("seed %d:\n%s", *seed, got)
	}
	if *seed != 0 {
		return
	}
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			s.t.Error(err)
		}
	} else if want, err := os.ReadFile(path); err != nil || string(want) != got {
		s.t.Errorf("the run differs from %s (%v); see how with -update and git diff", path, err)
	}
}

func (s *story) run(what string, d time.Duration) []Event {
	s.t.Helper()
	events, err := s.Run(d)
	fmt.Fprintf(&s.text, "# %s, for %s\n", what, d)
	if len(events) <= 24 {
		for _, e := range events {
			fmt.Fprintln(&s.text, e)
		}
	} else {
		counts := map[placement.Action]int{}
		for _, e := range events {
			counts[e.Action]++
		}
		for _, action := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(&s.text, "%7d %s\n", counts[action], action)
		}
		fmt.Fprintf(&s.text, "the last at %.2fs\n", events[len(events)-1].At.Seconds())
	}
	answered, spent := s.imbalance()
	fmt.Fprintf(&s.text, "= %d partitions; the busiest node answers %.2f× the mean and works %.2f×\n\n", len(s.partitions), answered, spent)
	if err != nil {
		s.t.Fatal(err)
	}
	return events
}

// still lets more time pass, and fails the test if any step is planned.
func (s *story) still(what string, d time.Duration) {
	s.t.Helper()
	if events := s.run(what, d); len(events) > 0 {
		s.t.Errorf("%s: want no steps, got %d, the first: %s", what, len(events), events[0])
	}
}

func (s *story) wantEven(most float64) {
	s.t.Helper()
	if answered, spent := s.imbalance(); max(answered, spent) > most {
		s.t.Errorf("the busiest node answers %.2f× the mean and works %.2f×, want at most %.2f×", answered, spent, most)
	}
}

func (s *story) wantPartitions(least, most int) {
	s.t.Helper()
	if n := len(s.partitions); n < least || n > most {
		s.t.Errorf("%d partitions, want %d to %d", n, least, most)
	}
}

func (s *story) wantExplained(key Key, words string) {
	s.t.Helper()
	text := s.planner.Explain(key.address())
	fmt.Fprintf(&s.text, "explain: %s\n\n", text)
	if !strings.Contains(text, words) {
		s.t.Errorf("the explanation lacks %q: %s", words, text)
	}
}

// wantFirst wants the first of the events to be an action, within a time of their run's start.
func (s *story) wantFirst(events []Event, action placement.Action, by time.Duration) {
	s.t.Helper()
	if len(events) == 0 || events[0].Action != action || events[0].At > by {
		s.t.Errorf("want %s first, by %s; got %v", action, by, events[:min(len(events), 1)])
	}
}

func (s *story) wantHealthy() {
	s.t.Helper()
	for _, p := range s.all() {
		zones := map[string]bool{}
		for _, r := range p.Replicas {
			n := s.Node(r.Node)
			if zones[n.Zone] = true; r.Learner || n.down || n.Draining {
				s.t.Fatalf("partition %d has the replica %+v", p.ID, r)
			}
		}
		if len(p.Replicas) != s.Replicas || len(zones) < min(3, len(s.config.Zones)) {
			s.t.Fatalf("partition %d has the replicas %v, in %d zones", p.ID, p.Replicas, len(zones))
		}
	}
}

// holdings counts a node's user partitions.
func (c *Cluster) holdings(id keyspace.NodeID) (leaders, replicas int) {
	for _, p := range c.partitions {
		if _, there := p.On(id); there {
			replicas++
		}
		if p.Leader == id {
			leaders++
		}
	}
	return leaders, replicas
}

func (s *story) addNodes(n int) {
	for range n {
		s.AddNode()
	}
}

func count(events []Event, action placement.Action) int {
	n := 0
	for _, e := range events {
		if e.Action == action {
			n++
		}
	}
	return n
}
