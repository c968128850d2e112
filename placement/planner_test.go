package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// What takes time and load to show is tested in internal/testkit/sim.

// drawn returns live nodes, and one partition on the voters that the first leads.
func drawn(nodes int, voters ...keyspace.NodeID) Snapshot {
	snapshot := Snapshot{Now: time.Unix(1e9, 0), Partitions: make([]Partition, 1)}
	for id := range keyspace.NodeID(nodes) {
		snapshot.Nodes = append(snapshot.Nodes, Node{ID: id + 1})
	}
	p := &snapshot.Partitions[0]
	p.ID, p.Range, p.Epoch, p.Leader = keyspace.FirstPartition, keyspace.UserRange, 7, voters[0]
	for _, id := range voters {
		p.Replicas = append(p.Replicas, keyspace.Replica{Node: id})
	}
	return snapshot
}

func summary(plan Plan) string {
	var steps []string
	for _, s := range plan.Steps {
		steps = append(steps, fmt.Sprintf("%s %d>%d", s.Action, s.From, s.To))
	}
	return strings.Join(steps, ", ")
}

func TestFirstPassRepairs(t *testing.T) {
	same := func(*Snapshot) {}
	zones := func(names ...string) func(*Snapshot) {
		return func(p *Snapshot) {
			for i, name := range names {
				p.Nodes[i].Zone = name
			}
		}
	}
	for _, c := range []struct {
		name            string
		snapshot        Snapshot
		change          func(*Snapshot)
		want, explained string
	}{
		{"sound", drawn(3, 1, 2, 3), same, "", "not reported"},
		{"alone", drawn(1, 1), same, "", ""},
		{"a replica short", drawn(3, 1, 2), same, "add-replica 0>3", "under way"},
		{"a new zone first", drawn(4, 1, 2), zones("a", "b", "a", "c"), "add-replica 0>4", `zone "c"`},
		{"two in one zone", drawn(4, 1, 2, 3), zones("a", "a", "b", "c"), "move-replica 2>4", ""},
		{"no leader", drawn(3, 1, 2), func(p *Snapshot) { p.Partitions[0].Leader = 0 }, "", "no leader"},
		{"in a merge", drawn(3, 1, 2), func(p *Snapshot) { p.Partitions[0].Merging = true }, "", ""},
		{"down", drawn(4, 1, 2, 3), func(p *Snapshot) { p.Nodes[1].Liveness = Down }, "", ""},
		{"dead", drawn(4, 1, 2, 3), func(p *Snapshot) { p.Nodes[1].Liveness = Dead }, "move-replica 2>4", ""},
		{"dead, with no spare", drawn(3, 1, 2, 3), func(p *Snapshot) { p.Nodes[1].Liveness = Dead }, "", "add one"},
		{"removed, with no spare", drawn(2, 1, 2, 3), same, "remove-replica 3>0", ""},
		{"a draining leader", drawn(4, 1, 2, 3), func(p *Snapshot) {
			p.Nodes[0].Draining, p.Partitions[0].Lagging = true, []keyspace.NodeID{2}
		}, "move-leader 1>3", ""},
		{"draining, with no spare", drawn(3, 1, 2, 3), func(p *Snapshot) { p.Nodes[1].Draining = true }, "", "add one"},
		{"surplus, one behind", drawn(4, 1, 2, 3, 4), func(p *Snapshot) { p.Partitions[0].Lagging = []keyspace.NodeID{3} }, "remove-replica 3>0", ""},
		{"a stray learner", drawn(4, 1, 2, 3, 4), func(p *Snapshot) { p.Partitions[0].Replicas[3].Learner = true }, "remove-replica 4>0", ""},
		{"a useful learner", drawn(4, 1, 2, 4), func(p *Snapshot) { p.Partitions[0].Replicas[2].Learner = true }, "add-replica 0>4", ""},
		{"a step is running", drawn(4, 1, 2), func(p *Snapshot) {
			p.Running = []Step{{Action: AddReplica, Partition: keyspace.FirstPartition, To: 3}}
		}, "", "under way"},
		{"no disk space", drawn(3, 1, 2), func(p *Snapshot) {
			p.Partitions[0].SizeBytes, p.Nodes[2].DiskBytes, p.Nodes[2].FreeBytes = 100, 1000, 150
		}, "", "disk space"},
		{"large", drawn(3, 1, 2, 3), func(p *Snapshot) { p.Partitions[0].SizeBytes, p.Partitions[0].Middle = 1<<30, "m" }, "split 0>0", "1.0 GiB"},
		{"large, with no middle", drawn(3, 1, 2, 3), func(p *Snapshot) { p.Partitions[0].SizeBytes = 1 << 30 }, "", "no key is known"},
	} {
		c.change(&c.snapshot)
		planner, policy := NewPlanner(), DefaultPolicy()
		policy.Adaptive = Off
		if got := summary(planner.Plan(c.snapshot, policy)); got != c.want {
			t.Errorf("%s: planned %q, want %q", c.name, got, c.want)
		}
		if text := planner.Explain("k"); !strings.Contains(text, c.explained) {
			t.Errorf("%s: the explanation lacks %q: %s", c.name, c.explained, text)
		}
	}
}

func TestFailedStepsBackOffAndTryElsewhere(t *testing.T) {
	planner, snapshot := NewPlanner(), drawn(4, 1, 2)
	var tried []string
	for quarter := range 32 {
		snapshot.Now = snapshot.Now.Add(time.Second / 4)
		for _, step := range planner.Plan(snapshot, DefaultPolicy()).Steps {
			tried = append(tried, fmt.Sprintf("%ds node %d", quarter/4, step.To))
			planner.Failed(snapshot.Now, step)
		}
	}
	if want := []string{"0s node 3", "1s node 4", "3s node 3", "7s node 3"}; !slices.Equal(tried, want) {
		t.Errorf("tried %v, want %v", tried, want)
	}
}

func TestCutProfile(t *testing.T) {
	for _, c := range []struct {
		name     string
		heats    []hotspot.Heat
		crossing hotspot.Heat
		wanted   []float64
		want     string // the cuts, or part of the reason for none
	}{
		{"the median", []hotspot.Heat{30, 20, 10, 10, 10, 20}, 0, []float64{0.5, 0.5}, "[c]"},
		{"thirds", []hotspot.Heat{10, 10, 10, 10, 10, 10}, 0, []float64{0.33, 0.33, 0.34}, "[c e]"},
		{"around a hot key", []hotspot.Heat{10, 10, 60, 10, 10}, 0, []float64{0.25, 0.25, 0.25, 0.25}, "[c d]"},
		{"one key", []hotspot.Heat{1, 98, 1}, 0, []float64{0.5, 0.5}, "no boundary divides"},
		{"scans", []hotspot.Heat{25, 25, 25, 25}, 40, []float64{0.5, 0.5}, "would cross"},
		{"no samples", nil, 0, []float64{0.5, 0.5}, "too few"},
	} {
		var profile []hotspot.Slice
		for i, heat := range c.heats {
			profile = append(profile, hotspot.Slice{Start: keyspace.Address(rune('a' + i)), Heat: heat, Crossing: c.crossing})
		}
		chosen, got := cutProfile(profile, c.wanted, 0.05)
		if len(chosen.at) > 0 {
			var at []string
			for _, address := range chosen.at {
				at = append(at, string(address))
			}
			got = fmt.Sprint(at)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestKeysInReasonsAreShortAndEscaped(t *testing.T) {
	text := brief(keyspace.Encode("shop", 0, []byte("\x1b[2J\n"+strings.Repeat("k", 4000))))
	if strings.ContainsAny(text, "\x1b\n") || len(text) > 200 {
		t.Errorf("shown as %q", text)
	}
}
