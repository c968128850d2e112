package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// callBackTimeout has to cover making a new connection, DNS included.
const callBackTimeout = rpc.ConnectTimeout

// Admit gives a joining node its id. It calls the node back first, because a member that others
// cannot reach is of no use, and because only the node that really has an address may replace
// the member that had it before.
func (m *Members) Admit(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	if err := errors.Join(metastore.CheckAddress(request.GetAddress()), metastore.CheckZone(request.GetZone())); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := m.checkJoiner(request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callBackTimeout)
	defer cancel()
	if there, err := m.identify(ctx, request.GetAddress()); err != nil || there.GetToken() != request.GetToken() || there.GetNode() != 0 {
		return nil, status.Errorf(codes.FailedPrecondition, "the cluster does not find this node at %s; give it an --advertise address that other nodes can reach", request.GetAddress())
	}
	var node keyspace.NodeID
	err := m.store.amend(func(state *peerpb.ClusterState) (events []metastore.Event, _ error) {
		// This is checked within the change, since the version may rise at any moment before it.
		for _, needed := range []version.Protocol{metastore.ActiveVersion(state), metastore.NextVersion(state)} {
			if err := version.CheckActive("the joining node", version.From(request.GetBuild()), needed); err != nil {
				return nil, err
			}
		}
		last := keyspace.NodeID(state.GetLastNode())
		var replaced []keyspace.NodeID
		node, replaced = enroll(state, request)
		m.view.mu.Lock()
		defer m.view.mu.Unlock()
		m.view.nodes.reports[node] = lastReport{at: time.Now()}
		if former := request.GetFormerSelf(); former != nil && node > last {
			events = append(events, corruptStore(former, node))
		}
		return append(events, joined(node, request, replaced)), nil
	})
	if err != nil {
		return nil, err
	}
	return &peerpb.JoinResponse{ClusterId: string(m.cluster), Node: uint64(node), State: m.view.currentState()}, nil
}

// checkJoiner refuses a node that some member could not work with, or that is
// looking for another cluster.
func (m *Members) checkJoiner(request *peerpb.JoinRequest) error {
	if former := request.GetFormerSelf(); former != nil && keyspace.ClusterID(former.GetClusterId()) != m.cluster {
		return status.Errorf(codes.FailedPrecondition, "this is cluster %s, and the node's directory belongs to cluster %.64s; to join this one, keep that directory and start with a new --data-dir",
			m.cluster, former.GetClusterId())
	}
	m.view.mu.Lock()
	defer m.view.mu.Unlock()
	for _, member := range m.view.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		build := m.view.nodes.reports[node].GetCondition().GetBuild()
		if node == m.view.self {
			build = m.build.Proto()
		}
		if build == nil || member.GetDead() || member.GetAddress() == request.GetAddress() {
			continue
		}
		if err := version.Check("the joining node", version.From(request.GetBuild()), fmt.Sprintf("node %d", node), version.From(build)); err != nil {
			return err
		}
	}
	return nil
}

// enroll adds a node to the state. It returns the node's id, which is the same if the request is
// repeated, and the ids of the members whose address the node has taken.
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

func joined(node keyspace.NodeID, request *peerpb.JoinRequest, replaced []keyspace.NodeID) metastore.Event {
	var takesOver reason.Reason
	if len(replaced) > 0 {
		takesOver = reason.Format("That was the address of %s, which is taken to have lost its disk, so its replicas are replaced at once.", replaced)
	}
	return aboutNode("join", node, "It joined at %s. %s", location(request.GetAddress(), request.GetZone()), takesOver)
}

// location names a node's address, and its zone if it has one.
func location(address, zone string) string {
	if zone == "" {
		return address
	}
	return address + ", in zone " + zone
}

func corruptStore(former *peerpb.FormerSelf, successor keyspace.NodeID) metastore.Event {
	var kept reason.Reason
	if former.GetKeptIn() != "" {
		kept = reason.Format("They may hold acknowledged writes that the cluster has lost, and are kept in %s.", fmt.Sprintf("%.200s", former.GetKeptIn()))
	}
	return aboutNode("corrupt", keyspace.NodeID(former.GetNode()), "Its store is damaged: %s. It has set those files aside, and is rebuilt from its peers as node %s. %s",
		reason.Verbatim(fmt.Sprintf("%.200s", former.GetCause())), successor, kept)
}
