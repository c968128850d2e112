package controller

import (
	"slices"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func routeOf(id keyspace.PartitionID, epoch keyspace.Epoch, start, end keyspace.Address) keyspace.Route {
	return keyspace.Route{Leader: 1, Term: 2, Descriptor: keyspace.Descriptor{
		ID: id, Epoch: epoch, Range: keyspace.Range{Start: start, End: end}, Replicas: []keyspace.Replica{{Node: 1}, {Node: 2}},
	}}
}

func TestNodesAreSentOnlyTheRoutesThatChanged(t *testing.T) {
	system, whole := routeOf(1, 1, "\x00", "\x01"), routeOf(2, 1, "\x01", "\xff")
	c := newDirectory([]keyspace.Descriptor{system.Descriptor, whole.Descriptor})
	c.learn([]keyspace.Route{system, whole})
	seen := c.version
	c.learn([]keyspace.Route{system, routeOf(2, 2, "\x01", "m"), routeOf(3, 2, "m", "\xff")})
	c.learn([]keyspace.Route{whole}) // from a replica that is behind
	var ids []uint64
	for _, route := range c.since(seen) {
		ids = append(ids, route.GetPartition().GetId())
	}
	if !slices.Equal(ids, []uint64{2, 3}) || len(c.since(0)) != 3 || len(c.since(c.version)) != 0 {
		t.Errorf("the news is about partitions %v, of %v", ids, c.since(0))
	}
}

func TestAPartitionInAGapIsNotForgotten(t *testing.T) {
	c := newDirectory([]keyspace.Descriptor{routeOf(1, 1, "\x00", "\x01").Descriptor, routeOf(2, 2, "\x01", "m").Descriptor, routeOf(3, 2, "m", "\xff").Descriptor})
	c.learn([]keyspace.Route{routeOf(4, 3, "t", "\xff")})
	if changed, gone := c.unstored(); len(changed) != 1 || len(gone) != 0 {
		t.Errorf("with half of a split known, %v changed and %v are gone", changed, gone)
	}
	c.learn([]keyspace.Route{routeOf(2, 4, "\x01", "t")})
	if _, gone := c.unstored(); !slices.Equal(gone, []keyspace.PartitionID{3}) {
		t.Errorf("after a merge, %v are gone", gone)
	}
}

func TestOnlyTheLeadersWordCounts(t *testing.T) {
	c, route := newDirectory(nil), routeOf(2, 1, "\x01", "\xff")
	c.take(1, []*peerpb.ReplicaReport{{Route: route.Proto(), Leading: true, SizeBytes: 100, Middle: []byte("t")}})
	c.take(2, []*peerpb.ReplicaReport{{Route: route.Proto()}})
	if p := c.partition(c.routes[0]); p.Leader != 1 || p.SizeBytes != 100 || p.Middle != "t" {
		t.Errorf("got %+v", p)
	}
	route = routeOf(2, 2, "\x01", "m")
	c.learn([]keyspace.Route{route})
	route.Leader = 0
	c.take(1, []*peerpb.ReplicaReport{{Route: route.Proto()}})
	if p := c.partition(c.routes[0]); p.Leader != 0 || p.Middle != "" {
		t.Errorf("after a split, and with its leader stepped down, got %+v", p)
	}
}

func TestJoiningTwiceGivesOneIdAndTakingAnAddressReplacesItsOwner(t *testing.T) {
	state := &peerpb.ClusterState{LastNode: 5, Members: []*peerpb.Member{{Id: 2, Token: "old", Address: "a:1"}}}
	request := &peerpb.JoinRequest{Token: "new", Address: "a:1"}
	if node, replaced := enroll(state, request); node != 6 || !slices.Equal(replaced, []keyspace.NodeID{2}) || !state.GetMembers()[0].GetDead() {
		t.Errorf("node %d replaced %v, leaving %v", node, replaced, state)
	}
	if node, replaced := enroll(state, request); node != 6 || len(replaced) != 0 || len(state.GetMembers()) != 2 {
		t.Errorf("the repeat made node %d replace %v, leaving %v", node, replaced, state)
	}
}

func TestALeaderNeedNotRepeatItsRoute(t *testing.T) {
	c, route := newDirectory(nil), routeOf(2, 1, "\x01", "\xff")
	c.take(1, []*peerpb.ReplicaReport{{Route: route.Proto(), Leading: true, SizeBytes: 100}})
	c.take(1, []*peerpb.ReplicaReport{{Partition: 2, Leading: true, SizeBytes: 200, Middle: []byte("t")}, {Partition: 9, Leading: true}})
	c.take(2, []*peerpb.ReplicaReport{{Partition: 2, Leading: true, SizeBytes: 300}}) // from a leader that was deposed
	if p := c.partition(c.routes[0]); len(c.routes) != 1 || p.Leader != 1 || p.SizeBytes != 200 || p.Middle != "t" {
		t.Errorf("got %+v", p)
	}
}

func TestALateReportDoesNotLendItsRouteToLaterOnes(t *testing.T) {
	c, before, after := newDirectory(nil), routeOf(2, 1, "\x01", "\xff"), routeOf(2, 2, "\x01", "m")
	c.take(1, []*peerpb.ReplicaReport{{Route: after.Proto(), Leading: true}})
	c.take(1, []*peerpb.ReplicaReport{{Route: before.Proto(), Leading: true, Middle: []byte("t")}})
	c.take(1, []*peerpb.ReplicaReport{{Partition: 2, Leading: true, Middle: []byte("g"), Lagging: []uint64{2}}})
	if p := c.partition(c.routes[0]); p.Middle != "g" || len(p.Lagging) != 1 {
		t.Errorf("got %+v", p)
	}
}
