package executor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// maxPiecesShown bounds the partitions whose rates are listed after a split.
const maxPiecesShown = 16

// effect describes the load that a step has left, in a snapshot taken at least
// SettleTime after it ended.
func effect(step placement.Step, snapshot placement.Snapshot) reason.Reason {
	view := snapshot.Load
	if view == nil || len(view.Nodes) == 0 || len(snapshot.Nodes) == 0 {
		return reason.Fixed("No node has reported its load since.")
	}
	if view.Total.Served() < 0.5 {
		return reason.Fixed("Afterwards the cluster is idle.")
	}
	busiest := slices.MaxFunc(snapshot.Nodes, func(a, b placement.Node) int {
		return cmp.Compare(view.Nodes[a.ID].Served(), view.Nodes[b.ID].Served())
	}).ID
	most := view.Nodes[busiest].Served()
	return reason.Format("Afterwards %s; the busiest is node %s with %s, %s the mean.",
		effectOnSubject(step, snapshot), busiest, reason.Rate(most), reason.Ratio(most*float64(len(view.Nodes))/view.Total.Served()))
}

func effectOnSubject(step placement.Step, snapshot placement.Snapshot) reason.Reason {
	view := snapshot.Load
	switch {
	case step.Key != "":
		return reason.Format("the key takes %s", view.Key(step.Key).Recent)
	case step.Tenant != "":
		return reason.Format("the tenant takes %s", view.Tenant(string(step.Tenant)).Traffic)
	case step.From != 0 && step.To != 0:
		return reason.Format("node %s answers %s and node %s %s operations a second",
			step.From, reason.Rate(view.Nodes[step.From].Served()), step.To, reason.Rate(view.Nodes[step.To].Served()))
	case step.Action == placement.Split:
		var rates []string
		for _, p := range snapshot.Partitions {
			if p.Range.Overlaps(step.Range) && len(rates) < maxPiecesShown {
				rates = append(rates, reason.Sprintf("%s", reason.Rate(view.Partition(p.ID).Ops())))
			}
		}
		if len(rates) > 0 {
			return reason.Format("the pieces take %s operations a second", strings.Join(rates, " / "))
		}
	}
	return reason.Format("partition %s takes %s", step.Partition, view.Partition(step.Partition).Traffic)
}
