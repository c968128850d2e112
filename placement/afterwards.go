package placement

import (
	"fmt"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// afterwards describes the load that a step has left, in a snapshot taken at least
// settleTime after it ended.
func afterwards(step Step, snapshot Snapshot) string {
	view := snapshot.Load
	if view == nil || len(view.Nodes) == 0 {
		return "No node has reported its load since."
	}
	if view.Total.Served() < 0.5 {
		return "Afterwards the cluster is idle."
	}
	var busiest keyspace.NodeID
	for _, n := range snapshot.Nodes {
		if busiest == 0 || view.Nodes[n.ID].Served() > view.Nodes[busiest].Served() {
			busiest = n.ID
		}
	}
	most := view.Nodes[busiest].Served()
	return fmt.Sprintf("Afterwards %s; the busiest is node %d with %s, %.2f× the mean.",
		subjectAfterwards(step, snapshot), busiest, number(most), most*float64(len(view.Nodes))/view.Total.Served())
}

func subjectAfterwards(step Step, snapshot Snapshot) string {
	view := snapshot.Load
	switch {
	case step.Key != "":
		return "the key takes " + describe(view.Key(step.Key).Recent)
	case step.Tenant != "":
		return "the tenant takes " + describe(view.Tenant(string(step.Tenant)).Traffic)
	case step.From != 0 && step.To != 0:
		return fmt.Sprintf("node %d answers %s and node %d %s operations a second",
			step.From, number(view.Nodes[step.From].Served()), step.To, number(view.Nodes[step.To].Served()))
	case step.Action == Split:
		var rates []string
		for _, p := range snapshot.Partitions {
			if p.Range.Overlaps(step.Range) && len(rates) < maxPieces {
				rates = append(rates, number(view.Partition(p.ID).Ops()))
			}
		}
		if len(rates) > 0 {
			return "the pieces take " + strings.Join(rates, " / ") + " operations a second"
		}
	}
	return fmt.Sprintf("partition %d takes %s", step.Partition, describe(view.Partition(step.Partition).Traffic))
}
