package route

import (
	"math/rand/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var noLeader = operation.Refusal(pb.Code_CODE_MISROUTED, "the key's partition has no leader")

// Forward makes one attempt at another node: the one given or, given 0, the leader by
// the directory. That node does not forward it again.
func (r *Router) Forward(op *peerpb.Op, to keyspace.NodeID, done func(*pb.Result)) {
	if route := r.Directory().Find(operation.Position(op)); to == 0 && route != nil {
		if to = route.Leader; !r.usablePeer(to) {
			to = r.AnyVoter(route) // its refusal will name the new leader
		}
	}
	if !r.usablePeer(to) {
		r.Refresh()
		done(noLeader)
		return
	}
	r.send(to, op, done)
}

func (r *Router) usablePeer(node keyspace.NodeID) bool {
	return node != r.members.Self && r.usable(node)
}

// AnyVoter returns one of a partition's voters on another node that seems alive, or 0.
func (r *Router) AnyVoter(route *keyspace.Route) keyspace.NodeID {
	n := len(route.Replicas)
	for i, first := 0, rand.IntN(max(n, 1)); i < n; i++ {
		if member := route.Replicas[(first+i)%n]; !member.Learner && r.usablePeer(member.Node) {
			return member.Node
		}
	}
	return 0
}
