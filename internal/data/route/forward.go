package route

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var noLeader = operation.Refusal(pb.Code_CODE_MISROUTED, "the key's partition has no leader")

// Forwarder takes a node's operations and changes to the other nodes.
type Forwarder struct {
	life    *lifetime
	members *members
	locator *Locator
	links   *links
}

// Forward makes one attempt at another node, which does not forward it again. If to is 0, it goes to
// the leader that the directory names.
func (f *Forwarder) Forward(op *peerpb.Op, to keyspace.NodeID, done func(*pb.Result)) {
	if route := f.locator.Directory().Find(operation.Position(op)); to == 0 && route != nil {
		if to = route.Leader; !f.links.usable(to) {
			to = f.AnyVoter(route) // its refusal will name the new leader
		}
	}
	if !f.links.usable(to) {
		f.locator.Refresh()
		done(noLeader)
		return
	}
	answered := func(result *pb.Result) {
		f.locator.learnHint(result.Hint)
		done(result)
	}
	if !f.members.Peers.Forward(to, op, answered) {
		f.links.send(to, call{op: op, done: done, mayJoin: true}) // a node of the first release needs a stream of its own
	}
}

// AnyVoter returns one of a partition's voters on another node that seems alive, or 0.
func (f *Forwarder) AnyVoter(route *keyspace.Route) keyspace.NodeID {
	return f.links.anyOf(route.Voters())
}
