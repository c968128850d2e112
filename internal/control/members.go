package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// callBackTimeout has to cover making a new connection, DNS included.
const callBackTimeout = rpc.ConnectTimeout

// admit gives a node its id. It calls the node back first: a member that others
// cannot reach is of no use, and only the node that really has an address may
// replace the member that had it before.
func (c *Controller) admit(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	if err := errors.Join(metastore.CheckAddress(request.GetAddress()), metastore.CheckZone(request.GetZone())); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := c.checkJoiner(request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callBackTimeout)
	defer cancel()
	if there, err := c.agent.config.Identify(ctx, request.GetAddress()); err != nil || there.GetToken() != request.GetToken() || there.GetNode() != 0 {
		return nil, status.Errorf(codes.FailedPrecondition, "the cluster does not find this node at %s; give it an --advertise address that other nodes can reach", request.GetAddress())
	}
	var (
		node     keyspace.NodeID
		replaced []keyspace.NodeID
		repeated bool
	)
	err := c.update(func(state *peerpb.ClusterState) error {
		// This is checked within the change, since the version may rise at any moment before it.
		for _, needed := range []version.Protocol{ActiveVersion(state), nextVersion(state)} {
			if err := version.CheckActive("the joining node", version.From(request.GetBuild()), needed); err != nil {
				return err
			}
		}
		last := keyspace.NodeID(state.GetLastNode())
		node, replaced = enroll(state, request)
		repeated = node <= last
		c.mu.Lock()
		defer c.mu.Unlock()
		c.roster.reports[node] = heard{at: time.Now()}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if former := request.GetFormerSelf(); former != nil && !repeated {
		c.tell(corruptStore(former, node))
	}
	reason := "It joined at " + request.GetAddress()
	if request.GetZone() != "" {
		reason += ", in zone " + request.GetZone()
	}
	for _, old := range replaced {
		reason += fmt.Sprintf(". That was the address of node %d, whose disk must be gone, so its replicas are replaced at once", old)
	}
	c.tell(&pb.Event{Action: "join", Subject: nodeSubject(node), Reason: reason + "."})
	return &peerpb.JoinResponse{ClusterId: string(c.agent.config.Cluster), Node: uint64(node), State: c.currentState()}, nil
}

// enroll returns the node's id, which a repeat does not change, and those of the
// members whose address it has taken.
func enroll(state *peerpb.ClusterState, request *peerpb.JoinRequest) (node keyspace.NodeID, replaced []keyspace.NodeID) {
	at := slices.IndexFunc(state.Members, func(m *peerpb.Member) bool { return m.GetToken() == request.GetToken() })
	if at < 0 {
		state.LastNode++
		at, state.Members = len(state.Members), append(state.Members, &peerpb.Member{Id: state.LastNode, Token: request.GetToken()})
	}
	member := state.Members[at]
	member.Address, member.Zone = request.GetAddress(), request.GetZone()
	for _, old := range state.Members {
		if old != member && old.GetAddress() == member.GetAddress() && old.GetReplacedBy() == 0 {
			old.ReplacedBy, old.Dead = member.GetId(), true
			replaced = append(replaced, keyspace.NodeID(old.GetId()))
		}
	}
	return keyspace.NodeID(member.GetId()), replaced
}

// tendMembers brings the members' entries in line with what has been heard of them.
func (c *Controller) tendMembers() error {
	for _, event := range append(c.noteOutages(), c.noteFullDisks()...) {
		c.tell(event)
	}
	layout := c.layout()
	return c.amend(func(state *peerpb.ClusterState) (events []*pb.Event, _ error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		state.Members = slices.DeleteFunc(state.Members, func(member *peerpb.Member) bool {
			if node := keyspace.NodeID(member.GetId()); (member.GetRemoving() || member.GetReplacedBy() != 0) && c.mayDrop(layout, node) {
				events = append(events, &pb.Event{Action: "remove-node", Subject: nodeSubject(node), Reason: "It has no replicas left, and is no longer a member."})
				return true
			}
			events = append(events, c.review(member)...)
			return false
		})
		return events, nil
	})
}

// mayDrop never lets the controller drop its own node, which has a replica
// whatever the directory says. The caller holds mu.
func (c *Controller) mayDrop(layout placement.Snapshot, node keyspace.NodeID) bool {
	return node != c.agent.config.Node && c.catalog.complete() && replicasOn(layout, node) == 0
}

// replicasOn counts those that steps are about to add, too.
func replicasOn(layout placement.Snapshot, node keyspace.NodeID) int {
	count := 0
	for _, p := range layout.Partitions {
		_, there := p.On(node)
		if there || slices.ContainsFunc(layout.Running, func(s placement.Step) bool { return s.Partition == p.ID && s.To == node }) {
			count++
		}
	}
	return count
}

// review changes a member's entry if need be, and returns an event for each change.
// The caller holds mu.
func (c *Controller) review(member *peerpb.Member) (events []*pb.Event) {
	node, now := keyspace.NodeID(member.GetId()), time.Now()
	note := func(action, format string, args ...any) {
		events = append(events, &pb.Event{Action: action, Subject: nodeSubject(node), Reason: fmt.Sprintf(format, args...)})
	}
	last := c.roster.reports[node]
	if !c.roster.answers(now, node, c.agent.config.Transport.Alive(node)) {
		if !member.GetDead() && c.roster.silence(now, node) > max(c.settings.DeadAfter, warmUpTime) {
			member.Dead = true
			note("node-dead", "Nothing has been heard from %s for dead-after (%s), so its replicas are replaced where another node can take them.",
				member.GetAddress(), settings.FormatDuration(c.settings.DeadAfter))
		}
		return events
	}
	// The last reports of a replaced node can arrive after its successor has joined.
	moved := last.GetAddress() != member.GetAddress()
	if member.GetDead() && (member.GetReplacedBy() == 0 || moved) {
		member.Dead, member.ReplacedBy = false, 0
		note("node-up", "It had been given up for dead and is back, so it takes replicas again.")
	}
	if moved || last.GetZone() != member.GetZone() {
		member.Address, member.Zone = last.GetAddress(), last.GetZone()
		note("node-up", "It is now at %s, in zone %q.", member.GetAddress(), member.GetZone())
	}
	return events
}

// noteOutages returns events for the nodes that have gone down or come back.
func (c *Controller) noteOutages() (events []*pb.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for node := range c.roster.reports {
		if metastore.Removed(c.state, node) {
			delete(c.roster.reports, node)
			delete(c.roster.down, node)
		}
	}
	for _, member := range c.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		last, up := c.roster.reports[node], c.roster.answers(now, node, c.agent.config.Transport.Alive(node))
		event := &pb.Event{Action: "node-down", Subject: nodeSubject(node)}
		switch {
		case member.GetDead():
			delete(c.roster.down, node)
			continue
		case up != c.roster.down[node], last.ReportRequest == nil && c.roster.silence(now, node) < downAfter:
			continue
		case up:
			event.Action, event.Reason = "node-up", "It reports again."
		case last.GetLeaving():
			event.Reason = "It was shut down."
		default:
			event.Reason = fmt.Sprintf("Nothing has been heard from %s for %.0f s.", member.GetAddress(), c.roster.silence(now, node).Seconds())
		}
		if c.roster.down[node] = !up; !up {
			event.Reason += fmt.Sprintf(" It keeps its replicas for dead-after (%s).", settings.FormatDuration(c.settings.DeadAfter))
		}
		events = append(events, event)
	}
	return events
}
