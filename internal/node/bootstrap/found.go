package bootstrap

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node/datadir"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// listenFirst is how long a node without --join listens before it founds a cluster. It is longer
// than members wait between two attempts to reach a peer.
const listenFirst = 900 * time.Millisecond

// standAlone starts a cluster of one node. It listens first: if members of a cluster are calling
// this address, then this node is one of theirs that has lost its disk, and any write that it
// took on its own would be lost.
func (b *Bootstrap) standAlone() {
	if !syncx.Sleep(b.Serving, listenFirst) {
		return
	}
	if b.expected.Load() {
		b.Stop(b.displacedError())
		return
	}
	b.entering.Lock()
	defer b.entering.Unlock()
	if b.Dir.Identity.Get().GetNode() == 0 {
		b.found(nil)
		return
	}
	b.Dir.Identity.Update(func(id *peerpb.Identity) { id.Contested = false })
	if err := b.BecomeMember(); err != nil {
		b.Stop(err)
	}
}

// displacedError explains why a node that another cluster expects at its address stops. It cannot
// tell a directory with a few stray writes from one that has long served as a cluster of its own,
// so it tells the operator how to keep the data in both cases.
func (b *Bootstrap) displacedError() error {
	problem := fmt.Sprintf("members of an existing cluster expect one of their own at %s, so this node has probably lost its disk and will not run a second cluster",
		b.Advertise)
	if b.Dir.Identity.Get().GetNode() == 0 {
		return fmt.Errorf("%s; start it with --join and the address of one of them", problem)
	}
	return fmt.Errorf("%s. %s holds a separate cluster of one, whose keys exist nowhere else. To keep them, first start this node with another "+
		"--listen and --advertise address, and run `kvctl backup` against it. Then start it at this address with a new --data-dir, and --join with "+
		"the address of a member. Do not delete %[2]s before you have that backup", problem, b.Dir.Path)
}

// Contest stops a cluster of one node, because a member of another cluster has called that node
// as one of its own. The mark that it stores makes the next start listen first, as a new node does.
func (b *Bootstrap) Contest() {
	b.Dir.Identity.Update(func(id *peerpb.Identity) { id.Contested = true })
	b.Stop(b.displacedError())
}

// found makes this node the first member of a new cluster, and reserves ids for the others in
// the order given. The caller holds entering.
func (b *Bootstrap) found(others []*peerpb.IdentifyResponse) {
	self := &peerpb.IdentifyResponse{Token: b.Dir.Identity.Get().GetToken(), Address: b.Advertise, Zone: b.Zone, Build: b.Build.Proto()}
	state, spoken := new(peerpb.ClusterState), b.Build.Newest
	for _, node := range append([]*peerpb.IdentifyResponse{self}, others...) {
		spoken = min(spoken, version.From(node.GetBuild()).Newest)
		if !slices.ContainsFunc(state.Members, func(m *peerpb.Member) bool { return m.GetToken() == node.GetToken() }) {
			state.LastNode++
			state.Members = append(state.Members, &peerpb.Member{Id: state.LastNode, Token: node.GetToken(), Address: node.GetAddress(), Zone: node.GetZone()})
		}
	}
	if err := datadir.SaveFoundingTime(b.Dir.Store, b.Wall(), others); err != nil {
		b.Stop(err)
		return
	}
	state.ActiveVersion = spoken.Field()
	b.enroll(keyspace.ClusterID(uuid.NewString()), 1, state, true)
}
