package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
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

// displacedError cannot tell a directory with a few stray writes from one that has long
// served as a cluster of its own, so it treats both as precious.
func (n *Node) displacedError() error {
	problem := fmt.Sprintf("members of an existing cluster expect one of their own at %s, so this node has probably lost its disk and will not run a second cluster",
		n.config.Advertise)
	if n.identity.get().GetNode() == 0 {
		return fmt.Errorf("%s; start it with --join and the address of one of them", problem)
	}
	return fmt.Errorf("%s. %s holds a separate cluster of one, whose keys exist nowhere else. To keep them, first start this node with another "+
		"--listen and --advertise address, and run `kvctl backup` against it. Then start it at this address with a new --data-dir, and --join with "+
		"the address of a member. Do not delete %[2]s before you have that backup", problem, n.config.DataDir)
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
	self := &peerpb.IdentifyResponse{Token: n.identity.get().GetToken(), Address: n.config.Advertise, Zone: n.config.Zone, Build: n.config.build().Proto()}
	state, spoken := new(peerpb.ClusterState), n.config.build().Newest
	for _, node := range append([]*peerpb.IdentifyResponse{self}, others...) {
		spoken = min(spoken, version.From(node.GetBuild()).Newest)
		if !slices.ContainsFunc(state.Members, func(m *peerpb.Member) bool { return m.GetToken() == node.GetToken() }) {
			state.LastNode++
			state.Members = append(state.Members, &peerpb.Member{Id: state.LastNode, Token: node.GetToken(), Address: node.GetAddress(), Zone: node.GetZone()})
		}
	}
	if err := saveFoundingTime(n.store, n.config.wall(), others); err != nil {
		n.stop(err)
		return
	}
	state.ActiveVersion = spoken.Field()
	n.enroll(keyspace.ClusterID(uuid.NewString()), 1, state, true)
}
