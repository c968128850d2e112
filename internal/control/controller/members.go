package controller

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Members admits nodes, follows whether they are up, and drains and removes them.
type Members struct {
	term      *term
	view      *view
	store     *stateStore
	events    *eventLog
	snapshots *snapshots

	cluster  keyspace.ClusterID
	build    version.Build // this node's
	identify func(ctx context.Context, address string) (*peerpb.IdentifyResponse, error)

	// down and full hold the nodes that an event has announced as down, or as having a full disk.
	// The goroutine that calls reconcile owns them.
	down, full map[keyspace.NodeID]bool
}

// reconcile brings the members' entries in the state in line with their reports.
func (m *Members) reconcile() error {
	m.events.emit(append(m.noteOutages(), m.noteFullDisks()...)...)
	snapshot := m.snapshots.unloaded()
	return m.store.review(func(state *peerpb.ClusterState) (events []metastore.Event) {
		m.view.mu.Lock()
		defer m.view.mu.Unlock()
		state.Members = slices.DeleteFunc(state.Members, func(member *peerpb.Member) bool {
			if node := keyspace.NodeID(member.GetId()); (member.GetRemoving() || member.GetReplacedBy() != 0) && m.mayDrop(snapshot, node) {
				events = append(events, aboutNode("remove-node", node, "It has no replicas left, and is no longer a member.").By(member.GetEmptiedBy()))
				return true
			}
			events = append(events, m.review(member)...)
			return false
		})
		return events
	})
}

// mayDrop reports whether a node has no replicas left. It never lets the controller drop its own
// node, which has a replica whatever the directory says. The caller holds view.mu.
func (m *Members) mayDrop(snapshot placement.Snapshot, node keyspace.NodeID) bool {
	return node != m.view.self && m.view.directory.complete() && replicasOn(snapshot, node) == 0
}

// review changes a member's entry if need be, and returns an event for each change. The caller holds view.mu.
func (m *Members) review(member *peerpb.Member) (events []metastore.Event) {
	node, now := keyspace.NodeID(member.GetId()), time.Now()
	last := m.view.nodes.reports[node]
	if !m.view.nodes.answers(now, node, m.view.linked(node)) {
		if !member.GetDead() && m.view.nodes.silence(now, node) > max(m.view.settings.DeadAfter, warmUpTime) {
			member.Dead = true
			events = append(events, aboutNode("node-dead", node, "Nothing has been heard from %s for dead-after (%s), so its replicas are replaced where another node can take them.",
				member.GetAddress(), settings.FormatDuration(m.view.settings.DeadAfter)))
		}
		return events
	}
	// The last reports of a replaced node can arrive after its successor has joined.
	moved := last.GetAddress() != member.GetAddress()
	if member.GetDead() && (member.GetReplacedBy() == 0 || moved) {
		member.Dead, member.ReplacedBy = false, 0
		events = append(events, aboutNode("node-up", node, "It had been given up for dead, and is back."))
	}
	if moved || last.GetZone() != member.GetZone() {
		member.Address, member.Zone = last.GetAddress(), last.GetZone()
		events = append(events, aboutNode("node-up", node, "It is now at %s.", location(member.GetAddress(), member.GetZone())))
	}
	return events
}

// noteOutages returns events for the nodes that have gone down or come back.
func (m *Members) noteOutages() (events []metastore.Event) {
	m.view.mu.Lock()
	defer m.view.mu.Unlock()
	now := time.Now()
	for node := range m.view.nodes.reports {
		if metastore.Removed(m.view.state, node) {
			delete(m.view.nodes.reports, node)
			delete(m.down, node)
		}
	}
	for _, member := range m.view.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		last, up := m.view.nodes.reports[node], m.view.nodes.answers(now, node, m.view.linked(node))
		next := reason.Format("It keeps its replicas for dead-after (%s).", settings.FormatDuration(m.view.settings.DeadAfter))
		if member.GetRemoving() {
			next = reason.Fixed("It is being removed, so its replicas are replaced at once.")
		}
		switch {
		case member.GetDead():
			delete(m.down, node)
			continue
		case up != m.down[node], last.ReportRequest == nil && m.view.nodes.silence(now, node) < downAfter:
			continue
		case up:
			events = append(events, aboutNode("node-up", node, "It reports to the controller again."))
		case last.GetLeaving():
			events = append(events, aboutNode("node-down", node, "It was shut down. %s", next))
		default:
			events = append(events, aboutNode("node-down", node, "Nothing has been heard from %s for %s. %s", member.GetAddress(), m.view.nodes.silence(now, node), next))
		}
		m.down[node] = !up
	}
	return events
}

// noteFullDisks returns events for the disks that have filled up or have room again.
func (m *Members) noteFullDisks() (events []metastore.Event) {
	m.view.mu.Lock()
	defer m.view.mu.Unlock()
	full := map[keyspace.NodeID]bool{}
	for _, member := range m.view.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		last := m.view.nodes.reports[node]
		free, reserve := reason.Bytes(last.GetDiskFreeBytes()), reason.Bytes(last.GetCondition().GetDiskReserveBytes())
		if full[node] = last.GetCondition().GetDiskFull(); full[node] && !m.full[node] {
			events = append(events, aboutNode("disk-full", node,
				"Its disk has %s free, and it keeps %s in reserve. Its partitions refuse writes that add data; reads and deletes go on.", free, reserve))
		} else if !full[node] && m.full[node] {
			events = append(events, aboutNode("disk-room", node, "Its disk has %s free, so its partitions take all writes again.", free))
		}
	}
	m.full = full
	return events
}
