package run

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// view is the cluster at one moment. It has at least one partition.
type view struct {
	status     *pb.StatusResponse
	partitions []*pb.PartitionStatus
	addresses  []string // by machine
}

// machine returns where a node runs, or -1.
func (v view) machine(node keyspace.NodeID) int {
	for _, n := range v.status.GetNodes() {
		if i := slices.Index(v.addresses, n.GetAddress()); keyspace.NodeID(n.GetId()) == node && i >= 0 && v.node(i) == node {
			return i
		}
	}
	return -1
}

// node returns the id of the latest node that has run on a machine, or 0.
func (v view) node(machine int) keyspace.NodeID {
	var id keyspace.NodeID
	for _, n := range v.status.GetNodes() {
		if machine < len(v.addresses) && n.GetAddress() == v.addresses[machine] {
			id = max(id, keyspace.NodeID(n.GetId()))
		}
	}
	return id
}

// live returns the ids of the live nodes, in the type that Admin requests use.
func (v view) live() []uint64 {
	nodes := slicex.Filter(v.status.GetNodes(), func(n *pb.NodeStatus) bool { return n.GetState() == "live" })
	return slicex.Map(nodes, (*pb.NodeStatus).GetId)
}

// target returns a partition to aim at: mostly the busiest, which has the hot keys.
func (v view) target(random *rand.Rand) *pb.PartitionStatus {
	if random.IntN(3) == 0 {
		return pick(random, v.partitions)
	}
	return slices.MaxFunc(v.partitions, func(a, b *pb.PartitionStatus) int {
		return cmp.Compare(a.GetReadsPerS()+a.GetWritesPerS(), b.GetReadsPerS()+b.GetWritesPerS())
	})
}

// pick returns the zero value if there is nothing to pick from.
func pick[T any](random *rand.Rand, from []T) (picked T) {
	if len(from) > 0 {
		picked = from[random.IntN(len(from))]
	}
	return picked
}

func without[T comparable](all []T, drop ...T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(x T) bool { return slices.Contains(drop, x) })
}
