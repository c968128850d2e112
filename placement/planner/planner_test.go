package planner

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// What takes time and load to show is tested in the simulator.

// newSnapshot returns live nodes, and one partition on the voters that the first leads.
func newSnapshot(nodes int, voters ...keyspace.NodeID) placement.Snapshot {
	snapshot := placement.Snapshot{Now: time.Unix(1e9, 0), Partitions: make([]placement.Partition, 1)}
	for id := range keyspace.NodeID(nodes) {
		snapshot.Nodes = append(snapshot.Nodes, placement.Node{ID: id + 1})
	}
	p := &snapshot.Partitions[0]
	p.ID, p.Range, p.Epoch, p.Leader = keyspace.FirstPartition, keyspace.UserRange, 7, voters[0]
	for _, id := range voters {
		p.Replicas = append(p.Replicas, keyspace.Replica{Node: id})
	}
	return snapshot
}

func summary(plan placement.Plan) string {
	var steps []string
	for _, s := range plan.Steps {
		steps = append(steps, fmt.Sprintf("%s %d>%d", s.Action, s.From, s.To))
	}
	return strings.Join(steps, ", ")
}

func TestFirstPassRepairs(t *testing.T) {
	same := func(*placement.Snapshot) {}
	zones := func(names ...string) func(*placement.Snapshot) {
		return func(p *placement.Snapshot) {
			for i, name := range names {
				p.Nodes[i].Zone = name
			}
		}
	}
	for _, c := range []struct {
		name            string
		snapshot        placement.Snapshot
		change          func(*placement.Snapshot)
		want, explained string
	}{
		{"healthy", newSnapshot(3, 1, 2, 3), same, "", "not reported"},
		{"alone", newSnapshot(1, 1), same, "", ""},
		{"a replica short", newSnapshot(3, 1, 2), same, "add-replica 0>3", "under way"},
		{"a new zone first", newSnapshot(4, 1, 2), zones("a", "b", "a", "c"), "add-replica 0>4", `zone "c"`},
		{"two in one zone", newSnapshot(4, 1, 2, 3), zones("a", "a", "b", "c"), "move-replica 2>4", ""},
		{"no leader", newSnapshot(3, 1, 2), func(p *placement.Snapshot) { p.Partitions[0].Leader = 0 }, "", "no leader"},
		{"in a merge", newSnapshot(3, 1, 2), func(p *placement.Snapshot) { p.Partitions[0].Merging = true }, "", ""},
		{"down", newSnapshot(4, 1, 2, 3), func(p *placement.Snapshot) { p.Nodes[1].Liveness = placement.Down }, "", ""},
		{"dead", newSnapshot(4, 1, 2, 3), func(p *placement.Snapshot) { p.Nodes[1].Liveness = placement.Dead }, "move-replica 2>4", ""},
		{"dead, with no spare", newSnapshot(3, 1, 2, 3), func(p *placement.Snapshot) { p.Nodes[1].Liveness = placement.Dead }, "", "add one"},
		{"removed, with no spare", newSnapshot(2, 1, 2, 3), same, "remove-replica 3>0", ""},
		{"a draining leader", newSnapshot(4, 1, 2, 3), func(p *placement.Snapshot) {
			p.Nodes[0].Draining, p.Partitions[0].Lagging = true, []keyspace.NodeID{2}
		}, "move-leader 1>3", ""},
		{"draining, with no spare", newSnapshot(3, 1, 2, 3), func(p *placement.Snapshot) { p.Nodes[1].Draining = true }, "", "add one"},
		{"surplus, one behind", newSnapshot(4, 1, 2, 3, 4), func(p *placement.Snapshot) { p.Partitions[0].Lagging = []keyspace.NodeID{3} }, "remove-replica 3>0", ""},
		{"a stray learner", newSnapshot(4, 1, 2, 3, 4), func(p *placement.Snapshot) { p.Partitions[0].Replicas[3].Learner = true }, "remove-replica 4>0", ""},
		{"a useful learner", newSnapshot(4, 1, 2, 4), func(p *placement.Snapshot) { p.Partitions[0].Replicas[2].Learner = true }, "add-replica 0>4", ""},
		{"a step is running", newSnapshot(4, 1, 2), func(p *placement.Snapshot) {
			p.Running = []placement.Step{{Action: placement.AddReplica, Partition: keyspace.FirstPartition, To: 3}}
		}, "", "under way"},
		{"no disk space", newSnapshot(3, 1, 2), func(p *placement.Snapshot) {
			p.Partitions[0].SizeBytes, p.Nodes[2].DiskBytes, p.Nodes[2].FreeBytes = 100, 1000, 150
		}, "", "disk space"},
		{"large", newSnapshot(3, 1, 2, 3), func(p *placement.Snapshot) { p.Partitions[0].SizeBytes, p.Partitions[0].Middle = 1<<30, "m" }, "split 0>0", "1.0 GiB"},
		{"large, with no middle", newSnapshot(3, 1, 2, 3), func(p *placement.Snapshot) { p.Partitions[0].SizeBytes = 1 << 30 }, "", "no key is known"},
	} {
		c.change(&c.snapshot)
		planner, policy := New(), placement.DefaultPolicy()
		policy.Adaptive = placement.Off
		if got := summary(planner.Plan(c.snapshot, policy)); got != c.want {
			t.Errorf("%s: planned %q, want %q", c.name, got, c.want)
		}
		if text := planner.Explain("k"); !strings.Contains(text, c.explained) {
			t.Errorf("%s: the explanation lacks %q: %s", c.name, c.explained, text)
		}
	}
}

func TestFailedStepsBackOffAndTryElsewhere(t *testing.T) {
	planner, snapshot := New(), newSnapshot(4, 1, 2)
	var tried []string
	for quarter := range 32 {
		snapshot.Now = snapshot.Now.Add(time.Second / 4)
		for _, step := range planner.Plan(snapshot, placement.DefaultPolicy()).Steps {
			tried = append(tried, fmt.Sprintf("%ds node %d", quarter/4, step.To))
			planner.Failed(snapshot.Now, step)
		}
	}
	if want := []string{"0s node 3", "1s node 4", "3s node 3", "7s node 3"}; !slices.Equal(tried, want) {
		t.Errorf("tried %v, want %v", tried, want)
	}
}
