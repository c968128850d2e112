package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// listenFirst is longer than members wait between attempts to reach a peer.
const listenFirst = 900 * time.Millisecond

// standAlone starts a cluster of one. It listens first: if members of a cluster
// are calling this address, the node is one of theirs that lost its disk, and any
// write that it took would be lost.
func (n *Node) standAlone() {
	if !n.pause(listenFirst) {
		return
	}
	if n.sought.Load() {
		n.stop(n.displacedError())
		return
	}
	n.entering.Lock()
	defer n.entering.Unlock()
	if n.identity.get().GetNode() == 0 {
		n.found(nil)
		return
	}
	n.identity.update(func(id *peerpb.Identity) { id.Contested = false })
	if err := n.becomeMember(); err != nil {
		n.stop(err)
	}
}

func (n *Node) displacedError() error {
	remedy := "start it with --join and the address of one of them"
	if n.identity.get().GetNode() != 0 {
		remedy = fmt.Sprintf("delete %s, which holds only a cluster of one that it founded since, and %s", n.config.DataDir, remedy)
	}
	return fmt.Errorf("members of an existing cluster expect one of their own at %s, so this node has probably lost its disk and will not run a second cluster; %s",
		n.config.Advertise, remedy)
}

// mistaken is told that a member of another cluster has called this node as one
// of its own.
func (n *Node) mistaken(keyspace.ClusterID, keyspace.NodeID) {
	m := n.member.Load()
	if m == nil || m.agent.State().GetLastNode() > 1 || n.serving.Err() != nil {
		return
	}
	n.identity.update(func(id *peerpb.Identity) { id.Contested = true })
	n.stop(n.displacedError())
}

// found makes this node the first of a new cluster, and keeps ids for the others
// in their order. The caller holds entering.
func (n *Node) found(others []*peerpb.IdentifyResponse) {
	self := &peerpb.IdentifyResponse{Token: n.identity.get().GetToken(), Address: n.config.Advertise, Zone: n.config.Zone}
	state := new(peerpb.ClusterState)
	for _, node := range append([]*peerpb.IdentifyResponse{self}, others...) {
		if !slices.ContainsFunc(state.Members, func(m *peerpb.Member) bool { return m.GetToken() == node.GetToken() }) {
			state.LastNode++
			state.Members = append(state.Members, &peerpb.Member{Id: state.LastNode, Token: node.GetToken(), Address: node.GetAddress(), Zone: node.GetZone()})
		}
	}
	n.enroll(keyspace.ClusterID(uuid.NewString()), 1, state, true)
}
