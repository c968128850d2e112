package node

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestARolloutWaitsOnlyForTheReplicasThatAreMeantForTheNode(t *testing.T) {
	// Node 4 has taken the address of node 3, and node 6 that of node 5.
	state := &peerpb.ClusterState{Members: []*peerpb.Member{
		{Id: 1, Address: "a:1"}, {Id: 2, Address: "b:1"}, {Id: 3, Address: "c:1", ReplacedBy: 4}, {Id: 4, Address: "c:1"},
		{Id: 5, Address: "d:1", ReplacedBy: 6}, {Id: 6, Address: "d:1"}, {Id: 7, Address: "e:1", Draining: true},
	}}
	type ids = []keyspace.NodeID
	for name, c := range map[string]struct {
		self             keyspace.NodeID
		voters, learners ids
		own, awaited     int
	}{
		"its former self still votes":     {4, ids{1, 2, 3}, nil, 0, 1},
		"it is still a learner":           {4, ids{1, 2, 3}, ids{4}, 0, 1},
		"it has been promoted":            {4, ids{1, 2, 3, 4}, nil, 1, 0},
		"another node took the replica":   {4, ids{1, 2, 6}, nil, 0, 0},
		"another node is being refilled":  {4, ids{1, 2, 5}, nil, 0, 0},
		"a new cluster has one voter":     {2, ids{1}, nil, 0, 1},
		"it is the only node":             {1, ids{1}, nil, 1, 0},
		"it is drained, so it gets none":  {7, ids{1, 2}, nil, 0, 0},
		"it gets a replica only to share": {6, ids{1, 2, 4}, ids{6}, 0, 0},
	} {
		var route keyspace.Route
		for _, node := range c.voters {
			route.Replicas = append(route.Replicas, keyspace.Replica{Node: node})
		}
		for _, node := range c.learners {
			route.Replicas = append(route.Replicas, keyspace.Replica{Node: node, Learner: true})
		}
		if own, awaited := replicasFor(c.self, state, keyspace.Directory{route}); len(own) != c.own || awaited != c.awaited {
			t.Errorf("%s: it has %d and awaits %d, want %d and %d", name, len(own), awaited, c.own, c.awaited)
		}
	}
}
