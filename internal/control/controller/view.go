package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
)

// view is what the controller knows about the cluster, in memory. One lock guards all of it, so
// that a snapshot shows one moment.
type view struct {
	self   keyspace.NodeID
	linked func(keyspace.NodeID) bool // reports whether this node's link to another one works

	// The executor takes snapshots while it holds its own lock, so mu is never held over a call to the executor.
	mu          sync.Mutex
	state       *peerpb.ClusterState // replaced, never changed in place
	settings    settings.Settings    // the settings in state
	nodes       nodeReports
	directory   directory
	constraints constraints
}

func (v *view) currentState() *peerpb.ClusterState {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state
}

// stateFor returns the state, or nil if a node has reported that it has it.
func (v *view) stateFor(node keyspace.NodeID) *peerpb.ClusterState {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.nodes.reports[node].GetRevision() >= v.state.GetRevision() {
		return nil
	}
	return v.state
}

// snapshot returns the cluster without its load and the steps in flight. The caller holds mu.
func (v *view) snapshot(now time.Time) placement.Snapshot {
	snapshot := placement.Snapshot{
		Now: now, Replicas: v.settings.Replicas, SpreadKeys: slicex.Texts[keyspace.Address](v.state.GetSpreadKeys()), SpreadRanges: slicex.Map(v.state.GetSpreadRanges(), metastore.RangeOf),
		Funnelled: slicex.Texts[keyspace.Address](v.state.GetFunnelledKeys()), Unsalted: unsaltedKeys(v.state), Tenancies: metastore.Tenancies(v.state),
		Partitions: slicex.Map(v.directory.routes, v.directory.partition),
	}
	for _, member := range v.state.GetMembers() {
		snapshot.Nodes = append(snapshot.Nodes, v.nodes.node(time.Now(), member, v.linked(keyspace.NodeID(member.GetId()))))
	}
	for i := range snapshot.Partitions {
		p := &snapshot.Partitions[i]
		p.OperatorSplit, p.OperatorMoved = v.constraints.boundaries[p.Range.Start], v.constraints.moved[p.ID]
	}
	return snapshot
}

// route returns the partition that owns an address.
func (v *view) route(address keyspace.Address) (keyspace.Route, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if route := v.directory.routes.Find(keyspace.Position{Address: address}); route != nil {
		return *route, true
	}
	return keyspace.Route{}, false
}

// home returns the address at which a key is stored, given its address in lane 0.
func (v *view) home(address keyspace.Address) keyspace.Address {
	tenant, _, key := address.Decode()
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.directory.routes.Home(tenant, key)
}

// allReportedSince reports whether every member with a working link has reported since a moment.
func (v *view) allReportedSince(moment time.Time) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return !slices.ContainsFunc(v.state.GetMembers(), func(member *peerpb.Member) bool {
		node := keyspace.NodeID(member.GetId())
		return v.nodes.reports[node].at.Before(moment) && v.linked(node)
	})
}

// nodesBehind returns the other members that have not yet reported a revision of the state.
func (v *view) nodesBehind(revision uint64) (behind []keyspace.NodeID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, member := range v.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		if node != v.self && member.GetReplacedBy() == 0 && v.nodes.reports[node].GetRevision() < revision {
			behind = append(behind, node)
		}
	}
	return behind
}

// saltOf returns what was last reported about the salting of the counter at a home address, or nil.
func (v *view) saltOf(home keyspace.Address) *placement.SaltedKey {
	v.mu.Lock()
	defer v.mu.Unlock()
	if owner := v.directory.routes.Find(keyspace.Position{Address: home}); owner != nil {
		if salts := saltsIn(v.directory.entry(owner.ID).report, keyspace.Range{Start: home, End: home.Next()}); len(salts) > 0 {
			return &salts[0]
		}
	}
	return nil
}

// admissionReports adds up what the nodes have recently reported about limits and throttles.
func (v *view) admissionReports() admissionReports {
	all := admissionReports{map[admission.LimitID]admissionTraffic{}, map[throttleName]*throttleReports{}}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, node := range slices.Sorted(maps.Keys(v.nodes.reports)) {
		if last := v.nodes.reports[node]; time.Since(last.at) < downAfter {
			all.add(node, last.GetAdmission())
		}
	}
	return all
}
