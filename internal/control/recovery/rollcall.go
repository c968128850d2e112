package recovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/storage"
)

// rollCall is who has answered a coordinator. Its methods decide what that allows, and do no I/O.
type rollCall struct {
	self keyspace.NodeID
	// named are the nodes that the operator says are lost, in order.
	named     []keyspace.NodeID
	addresses map[keyspace.NodeID]string
	// surveys are those of the nodes that are not named. answering has all nodes that are up, and outdated
	// those whose kvd knows nothing of recovery.
	surveys             Surveys
	answering, outdated map[keyspace.NodeID]bool
}

// members returns the nodes that the newest state lists, and that no recovery has given up yet. A node
// that joined after that state is known only by its links and replicas.
func (c *rollCall) members() []keyspace.NodeID {
	state := c.surveys.state()
	nodes := slicex.Numbers[keyspace.NodeID](slicex.Map(state.GetMembers(), (*peerpb.Member).GetId))
	for _, survey := range c.surveys {
		nodes = append(nodes, slicex.Numbers[keyspace.NodeID](slicex.Map(survey.GetLivePeers(), (*peerpb.PeerAddress).GetNode))...)
		for _, held := range survey.GetCopies() {
			for _, member := range held.GetMembers() {
				nodes = append(nodes, keyspace.NodeID(member.GetNode()))
			}
		}
	}
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	return slices.DeleteFunc(nodes, func(node keyspace.NodeID) bool { return metastore.Removed(state, node) || metastore.Lost(state, node) })
}

// lost returns the named nodes that are still members.
func (c *rollCall) lost() []keyspace.NodeID {
	members := c.members()
	return slicex.Filter(c.named, func(node keyspace.NodeID) bool { return slices.Contains(members, node) })
}

// silent returns the members that are neither named nor up.
func (c *rollCall) silent() []keyspace.NodeID {
	return slicex.Filter(c.members(), func(node keyspace.NodeID) bool { return !c.answering[node] && !slices.Contains(c.named, node) })
}

// underWay reports whether some survivor has halted, or is about to.
func (c *rollCall) underWay() bool {
	return c.surveys.highest(func(s *peerpb.SurveyResponse) uint64 { return s.GetRecord().GetHalt().GetIncarnation() }) > 0
}

// lastUsed returns the latest incarnation that any node may be running, apart from those of present halts.
func (c *rollCall) lastUsed() uint64 {
	return c.surveys.highest(func(s *peerpb.SurveyResponse) uint64 { return max(s.GetIncarnation(), s.GetRecord().GetHaltedFor()) })
}

// mustGoOn reports whether the survivors need a new incarnation even if every partition has a majority.
// Either they have halted, or a lost node may be of a later incarnation, and would fence them off.
func (c *rollCall) mustGoOn() bool {
	return c.underWay() || c.lastUsed() > c.surveys.highest((*peerpb.SurveyResponse).GetIncarnation)
}

// check returns a gRPC error unless it is safe to give up the named nodes.
func (c *rollCall) check() error {
	state, members := c.surveys.state(), c.members()
	if !slices.Contains(members, c.self) {
		return refusal("node %d is no longer a member; name a surviving node with --endpoints", c.self)
	}
	for _, node := range c.named {
		if !slices.Contains(members, node) && !metastore.Removed(state, node) && !metastore.Lost(state, node) {
			return status.Errorf(codes.NotFound, "there is no node %d; `kvctl node list` shows those there are", node)
		}
	}
	if up := slicex.Filter(c.lost(), c.isUp); len(up) > 0 {
		return refusal("%s is still running, so it is not lost; leave it out of --lost, or stop it for good first", c.locate(up[0]))
	}
	if silent := c.silent(); len(silent) > 0 {
		code := codes.FailedPrecondition
		if c.underWay() { // it may be restarting
			code = codes.Unavailable
		}
		return status.Errorf(code, "there is no answer from %s, and a recovery needs every node that is not lost; start what is down or, if it is gone for good too, give --lost %s",
			english.WordSeries(slicex.Map(silent, c.locate), "and"), IDList(slices.Sorted(slices.Values(slices.Concat(c.lost(), silent)))))
	}
	for _, node := range members {
		if cause := c.surveys[node].GetQuarantine(); cause != "" {
			return refusal("node %d has stopped replicas, because %s. Stop it and add it to --lost or, if its data is the best that is left, "+
				"stop it, delete the file %s in its data directory and start it again", node, cause, storage.PeersFile)
		}
		if c.outdated[node] {
			return refusal("%s runs a kvd that cannot recover a cluster; start it with this one, on the same data directory", c.locate(node))
		}
	}
	return nil
}

// isUp reports whether the coordinator or any survivor reaches a node.
func (c *rollCall) isUp(node keyspace.NodeID) bool {
	return c.answering[node] || slices.ContainsFunc(slices.Collect(maps.Values(c.surveys)), func(s *peerpb.SurveyResponse) bool {
		return slices.ContainsFunc(s.GetLivePeers(), func(peer *peerpb.PeerAddress) bool { return peer.GetNode() == uint64(node) })
	})
}

// isOnlyLinked reports whether a survivor's link is the only sign that a node is up.
func (c *rollCall) isOnlyLinked(node keyspace.NodeID) bool { return !c.answering[node] && c.isUp(node) }

func (c *rollCall) locate(node keyspace.NodeID) string {
	if address := c.addresses[node]; address != "" {
		return fmt.Sprintf("node %d at %s", node, address)
	}
	return fmt.Sprintf("node %d", node)
}

// lastPlan returns the latest plan that a survivor has carried out, or nil, and the survivors that have yet to.
func (c *rollCall) lastPlan() (last *peerpb.RebuildPlan, behind []keyspace.NodeID) {
	for _, survey := range c.surveys {
		if plan := survey.GetRecord().GetPlan(); plan.GetSummary().GetIncarnation() > last.GetSummary().GetIncarnation() {
			last = plan
		}
	}
	return last, slicex.Filter(c.surveys.nodes(), func(node keyspace.NodeID) bool {
		return c.surveys[node].GetIncarnation() < last.GetSummary().GetIncarnation()
	})
}

// halt returns what the survivors are to halt for. An attempt that names other nodes than an earlier one
// takes a higher incarnation, since a node that is now lost may have begun the earlier one's.
func (c *rollCall) halt() *peerpb.Halt {
	halt := &peerpb.Halt{Incarnation: c.lastUsed() + 1, Lost: slicex.Numbers[uint64](c.lost())}
	for _, node := range c.surveys.nodes() {
		earlier := c.surveys[node].GetRecord().GetHalt()
		if halt.Incarnation = max(halt.Incarnation, earlier.GetIncarnation()); earlier != nil && !slices.Equal(earlier.GetLost(), halt.Lost) {
			halt.Incarnation = max(halt.Incarnation, earlier.GetIncarnation()+1)
		}
		halt.Survivors = append(halt.Survivors, &peerpb.PeerAddress{Node: uint64(node), Address: c.addresses[node]})
	}
	return halt
}

// IDList returns some nodes as --lost takes them.
func IDList[ID ~uint64](nodes []ID) string {
	return strings.Join(slicex.Map(nodes, func(node ID) string { return fmt.Sprint(uint64(node)) }), ",")
}

func refusal(format string, args ...any) error {
	return status.Errorf(codes.FailedPrecondition, format, args...)
}
