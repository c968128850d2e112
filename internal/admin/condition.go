package admin

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/system"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
)

// conditionProblems tells of the live nodes' full and damaged disks, and of the
// versions that they refuse.
func conditionProblems(o *control.Overview) (problems []string) {
	refused := map[uint64]string{}
	for _, node := range o.Nodes {
		if node.Liveness != placement.Live {
			continue
		}
		report := o.Reports[node.ID]
		condition := report.GetCondition()
		if condition.GetDiskFull() {
			problems = append(problems, fmt.Sprintf("the disk of node %d is nearly full (%s free, %s in reserve), so its partitions refuse writes that add data",
				node.ID, humanize.IBytes(report.GetDiskFreeBytes()), humanize.IBytes(condition.GetDiskReserveBytes())))
		}
		if i := slices.IndexFunc(condition.GetFormerSelves(), func(former *peerpb.FormerSelf) bool {
			return system.Member(o.State, keyspace.NodeID(former.GetNode())) != nil
		}); i >= 0 {
			former := condition.GetFormerSelves()[i]
			problems = append(problems, fmt.Sprintf("the store of node %d was damaged (%s); it is being rebuilt as node %d", former.GetNode(), former.GetCause(), node.ID))
		}
		for peer, build := range condition.GetRefused() {
			refused[peer] = fmt.Sprintf("node %d runs kvd %s, which has no protocol in common with %s on node %d",
				peer, version.From(build), version.From(condition.GetBuild()), node.ID)
		}
	}
	for _, peer := range slices.Sorted(maps.Keys(refused)) {
		problems = append(problems, refused[peer])
	}
	return problems
}
