package partition

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestALoopVisitsAnIdleReplicaOnlyAfterAChange(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("a", "v")
	l.change("a", splitAt("m", 3))
	n := l.leader("a")
	var replicas rota[struct{}]
	visited := map[keyspace.PartitionID]bool{}
	round := func() {
		clear(visited)
		replicas.visit(n.shared, func(r *Replica, _ *struct{}) time.Duration {
			visited[r.id] = true
			return maxUnvisited
		})
	}
	rest := func() { l.eventually("all replicas rest", func() bool { round(); return len(visited) == 0 }) }

	l.settle("z")
	rest()
	l.put("a", "again")
	if round(); !visited[first] {
		t.Error("a write did not end its replica's rest")
	}
	for what, change := range map[string]func(){
		"new tuning": func() { n.Tune(Tuning{}) },
		"a peer's death": func() {
			victim := l.followers("a")[0]
			l.crash(victim)
			l.eventually("it is noticed", func() bool { return !n.config.Transport.Alive(victim.id) })
		},
	} {
		rest()
		change()
		if round(); len(visited) != 2 {
			t.Errorf("after %s, the loop visited only %v", what, visited)
		}
	}
}
