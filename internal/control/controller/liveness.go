package controller

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
)

// A node is down when it has not reported for downAfter, or for suspectAfter if
// the controller's link to it is dead as well. A steady node reports once a second,
// and a busy node's reports can be late.
const (
	suspectAfter = 1500 * time.Millisecond
	downAfter    = 4 * time.Second
)

// nodeReports holds the last report of each node in this term, and judges from it whether the node is up.
type nodeReports struct {
	began   time.Time
	reports map[keyspace.NodeID]lastReport
}

// lastReport is a report with the time of its arrival. The request is nil for a node that has
// joined and not yet reported.
type lastReport struct {
	*peerpb.ReportRequest
	at time.Time
}

func newNodeReports(now time.Time) nodeReports {
	return nodeReports{began: now, reports: map[keyspace.NodeID]lastReport{}}
}

func (r nodeReports) take(now time.Time, node keyspace.NodeID, report *peerpb.ReportRequest) {
	// An ordinary report can arrive after the one in which its node said that it is leaving.
	if last := r.reports[node]; last.GetLeaving() && last.GetStartTime() == report.GetStartTime() {
		report.Leaving = true
	}
	report.Load, report.Replicas = nil, nil
	r.reports[node] = lastReport{report, now}
}

// silence returns for how long a node is known not to have reported.
func (r nodeReports) silence(now time.Time, node keyspace.NodeID) time.Duration {
	if last, ok := r.reports[node]; ok {
		return now.Sub(last.at)
	}
	return now.Sub(r.began)
}

// answers reports whether a node is up. The linked argument says whether the controller's link to it works.
func (r nodeReports) answers(now time.Time, node keyspace.NodeID, linked bool) bool {
	last := r.reports[node]
	silence := now.Sub(last.at)
	return last.ReportRequest != nil && !last.GetLeaving() && (silence < suspectAfter || linked && silence < downAfter)
}

// node describes a member for the planner.
func (r nodeReports) node(now time.Time, member *peerpb.Member, linked bool) placement.Node {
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
