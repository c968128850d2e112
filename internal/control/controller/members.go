package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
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
	for _, event := range append(m.noteOutages(), m.noteFullDisks()...) {
		m.events.emit(event)
	}
	snapshot := m.snapshots.unloaded()
	return m.store.amend(func(state *peerpb.ClusterState) (events []*pb.Event, _ error) {
		m.view.mu.Lock()
		defer m.view.mu.Unlock()
		state.Members = slices.DeleteFunc(state.Members, func(member *peerpb.Member) bool {
			if node := keyspace.NodeID(member.GetId()); (member.GetRemoving() || member.GetReplacedBy() != 0) && m.mayDrop(snapshot, node) {
				events = append(events, &pb.Event{Action: "remove-node", Subject: nodeSubject(node), Reason: "It has no replicas left, and is no longer a member."})
				return true
			}
			events = append(events, m.review(member)...)
			return false
		})
		return events, nil
	})
}

// mayDrop reports whether a node has no replicas left. It never lets the controller drop its own
// node, which has a replica whatever the directory says. The caller holds view.mu.
func (m *Members) mayDrop(snapshot placement.Snapshot, node keyspace.NodeID) bool {
	return node != m.view.self && m.view.directory.complete() && replicasOn(snapshot, node) == 0
}

// review changes a member's entry if need be, and returns an event for each change. The caller holds view.mu.
func (m *Members) review(member *peerpb.Member) (events []*pb.Event) {
	node, now := keyspace.NodeID(member.GetId()), time.Now()
	note := func(action, format string, args ...any) {
		events = append(events, &pb.Event{Action: action, Subject: nodeSubject(node), Reason: fmt.Sprintf(format, args...)})
	}
	last := m.view.nodes.reports[node]
	if !m.view.nodes.answers(now, node, m.view.linked(node)) {
		if !member.GetDead() && m.view.nodes.silence(now, node) > max(m.view.settings.DeadAfter, warmUpTime) {
			member.Dead = true
			note("node-dead", "Nothing has been heard from %s for dead-after (%s), so its replicas are replaced where another node can take them.",
				member.GetAddress(), settings.FormatDuration(m.view.settings.DeadAfter))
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
func (m *Members) noteOutages() (events []*pb.Event) {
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
		event := &pb.Event{Action: "node-down", Subject: nodeSubject(node)}
		switch {
		case member.GetDead():
			delete(m.down, node)
			continue
		case up != m.down[node], last.ReportRequest == nil && m.view.nodes.silence(now, node) < downAfter:
			continue
		case up:
			event.Action, event.Reason = "node-up", "It reports again."
		case last.GetLeaving():
			event.Reason = "It was shut down."
		default:
			event.Reason = fmt.Sprintf("Nothing has been heard from %s for %.0f s.", member.GetAddress(), m.view.nodes.silence(now, node).Seconds())
		}
		if m.down[node] = !up; !up {
			event.Reason += fmt.Sprintf(" It keeps its replicas for dead-after (%s).", settings.FormatDuration(m.view.settings.DeadAfter))
		}
		events = append(events, event)
	}
	return events
}

// noteFullDisks returns events for the disks that have filled up or have room again.
func (m *Members) noteFullDisks() (events []*pb.Event) {
	m.view.mu.Lock()
	defer m.view.mu.Unlock()
	full := map[keyspace.NodeID]bool{}
	for _, member := range m.view.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		last := m.view.nodes.reports[node]
		if full[node] = last.GetCondition().GetDiskFull(); full[node] == m.full[node] {
			continue
		}
		event := &pb.Event{Action: "disk-room", Subject: nodeSubject(node), Reason: fmt.Sprintf(
			"Its disk has %s free, so its partitions take all writes again.", humanize.IBytes(last.GetDiskFreeBytes()))}
		if full[node] {
			event.Action, event.Reason = "disk-full", fmt.Sprintf(
				"Its disk has %s free, and it keeps %s in reserve. Its partitions refuse writes that add data; reads and deletes go on.",
				humanize.IBytes(last.GetDiskFreeBytes()), humanize.IBytes(last.GetCondition().GetDiskReserveBytes()))
		}
		events = append(events, event)
	}
	m.full = full
	return events
}
