package control

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
)

// A node is down when it has not reported for downAfter, or for suspectAfter if
// the controller's link to it is dead as well. A busy node's reports can be late.
const (
	suspectAfter = time.Second
	downAfter    = 4 * time.Second
)

// roster is what the controller has heard from each node in this term.
type roster struct {
	began   time.Time
	reports map[keyspace.NodeID]heard
	// down and full hold the nodes of which an event has said so.
	down, full map[keyspace.NodeID]bool
}

// heard has no request for a node that has joined and not yet reported.
type heard struct {
	*peerpb.ReportRequest
	at time.Time
}

func newRoster(now time.Time) roster {
	return roster{began: now, reports: map[keyspace.NodeID]heard{}, down: map[keyspace.NodeID]bool{}}
}

func (r roster) take(now time.Time, node keyspace.NodeID, report *peerpb.ReportRequest) {
	// A report can be overtaken by the one with which its node left.
	if last := r.reports[node]; last.GetLeaving() && last.GetStartTime() == report.GetStartTime() {
		report.Leaving = true
	}
	report.Load, report.Replicas = nil, nil
	r.reports[node] = heard{report, now}
}

// silence returns for how long a node is known not to have reported.
func (r roster) silence(now time.Time, node keyspace.NodeID) time.Duration {
	if last, ok := r.reports[node]; ok {
		return now.Sub(last.at)
	}
	return now.Sub(r.began)
}

// answers reports whether a node is up. Linked says that the controller's link to it works.
func (r roster) answers(now time.Time, node keyspace.NodeID, linked bool) bool {
	last := r.reports[node]
	silence := now.Sub(last.at)
	return last.ReportRequest != nil && !last.GetLeaving() && (silence < suspectAfter || linked && silence < downAfter)
}

func (r roster) node(now time.Time, member *peerpb.Member, linked bool) placement.Node {
	id := keyspace.NodeID(member.GetId())
	last := r.reports[id]
	node := placement.Node{
		ID: id, Zone: member.GetZone(), Liveness: placement.Down, Draining: member.GetDraining() || member.GetRemoving(),
		DiskBytes: last.GetDiskTotalBytes(), FreeBytes: last.GetDiskFreeBytes(), RoundTrip: time.Duration(last.GetRoundTrip()),
		CPUWait: time.Duration(last.GetAdmission().GetCpuWait()),
	}
	switch {
	case member.GetDead():
		node.Liveness = placement.Dead
	case r.answers(now, id, linked):
		node.Liveness = placement.Live
	case member.GetRemoving():
		node.Liveness = placement.Dead
	}
	return node
}
