package agent

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/storage"
)

const stateRecord = "cluster-state"

// SaveState keeps the cluster's state on a node's own disk.
func SaveState(store *storage.Store, state *peerpb.ClusterState) {
	data, err := proto.Marshal(state)
	if err != nil {
		panic(fmt.Sprintf("agent: marshal state %v: %v", state, err))
	}
	store.SetLocal(stateRecord, data)
}

// LoadState returns what SaveState was last given.
func LoadState(store *storage.Store) (*peerpb.ClusterState, error) {
	state := new(peerpb.ClusterState)
	if err := proto.Unmarshal(store.Local(stateRecord), state); err != nil {
		return nil, fmt.Errorf("the cluster's state on disk is damaged: %w", err)
	}
	return state, nil
}

// MarkDirectory raises a node's data directory to the format that a state asks for.
func MarkDirectory(store *storage.Store, build version.Build, state *peerpb.ClusterState) error {
	return store.Dir.RaiseFormat(min(metastore.NextVersion(state), build.Newest))
}

// State returns the newest state that the node has seen. It must not be changed.
func (a *Agent) State() *peerpb.ClusterState { return a.state.Load() }

// Settings returns the settings as the node last saw them.
func (a *Agent) Settings() settings.Settings { return *a.settings.Load() }

// adopt puts a state in force, unless the node has seen a newer one.
func (a *Agent) adopt(state *peerpb.ClusterState) {
	a.adopting.Lock()
	defer a.adopting.Unlock()
	if state.GetRevision() <= a.State().GetRevision() {
		return
	}
	if metastore.Removed(state, a.config.Node) {
		a.config.Removed()
		return
	}
	a.apply(state)
	SaveState(a.config.Store, state)
	a.state.Store(state)
}

// apply passes a state on to the parts of the node that act on it.
func (a *Agent) apply(state *peerpb.ClusterState) {
	a.config.Version.Raise(metastore.ActiveVersion(state))
	// Dead members have no vote on the cluster's time.
	living := max(1, slicex.Count(state.GetMembers(), func(m *peerpb.Member) bool { return !m.GetDead() }))
	a.config.Clock.SetMembers(living)
	a.config.Keyring.Set(state.GetAccess(), a.config.Clock.Now())
	a.config.Transport.SetPeers(addresses(state))
	values := metastore.Settings(state)
	a.settings.Store(&values)
	a.config.Host.Tune(partition.Tuning{
		LogLimitBytes: values.LogLimitBytes, SplitBytes: values.SplitBytes, SnapshotBytesPerSecond: values.SnapshotBytesPerSecond,
	})
	remedies := gateway.Remedies{SpreadKeys: slicex.Texts[keyspace.Address](state.GetSpreadKeys()), SpreadRanges: slicex.Map(state.GetSpreadRanges(), metastore.RangeOf), Funnelled: slicex.Texts[keyspace.Address](state.GetFunnelledKeys())}
	for _, cached := range state.GetCachedKeys() {
		remedies.Cached = append(remedies.Cached, gateway.CachedKey{
			Address: keyspace.Address(cached.GetAddress()), Staleness: time.Duration(cached.GetStaleness()), Until: time.Unix(0, cached.GetUntil()),
		})
	}
	remedies.Reflexes = gateway.ReflexPolicy{
		SpreadReads: values.IsOn(placement.SpreadReads), FunnelWrites: values.IsOn(placement.FunnelWrites) && living > 1, Floor: values.HotFloor,
	}
	a.config.Gateway.Remedies().Set(remedies)
	a.applyAdmission(state, values)
}

func (a *Agent) applyAdmission(state *peerpb.ClusterState, values settings.Settings) {
	modes := map[placement.Mode]admission.Mode{placement.On: admission.On, placement.Observe: admission.Observe, placement.Off: admission.Off}
	a.config.Gateway.Admitter().SetMode(modes[values.Mode(settings.Throttle)])
	a.config.Gateway.Admitter().SetLimits(state.GetLimits().GetLimits())
}

// Met tells the agent the addresses at which members were found. A member that the node is hearing
// from keeps the address that it gave itself.
func (a *Agent) Met(found map[keyspace.NodeID]string) {
	a.adopting.Lock()
	defer a.adopting.Unlock()
	state := a.State()
	peers := addresses(state)
	// The transport's addresses are fresher than the state's, and the state may even lack members that
	// joined later.
	for node, address := range a.config.Transport.Addresses() {
		if _, listed := peers[node]; listed || uint64(node) > state.GetLastNode() {
			peers[node] = address
		}
	}
	for node, address := range found {
		if !metastore.Removed(state, node) && !metastore.Lost(state, node) {
			peers[node] = address
		}
	}
	a.config.Transport.SetPeers(peers)
}

// addresses returns the members' addresses, leaving out any member whose address another node has taken,
// or that a recovery has given up.
func addresses(state *peerpb.ClusterState) map[keyspace.NodeID]string {
	peers := map[keyspace.NodeID]string{}
	for _, member := range state.GetMembers() {
		if member.GetReplacedBy() == 0 && !metastore.Lost(state, keyspace.NodeID(member.GetId())) {
			peers[keyspace.NodeID(member.GetId())] = member.GetAddress()
		}
	}
	return peers
}
