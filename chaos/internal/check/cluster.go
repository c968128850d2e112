package check

import (
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// recoveryLimit is how soon a healed cluster must serve again.
const recoveryLimit = 10 * time.Second

func checkReplicas(after *history.Recovery) Report {
	report := Report{Name: "replicas agree"}
	if after == nil || len(after.Comparisons) == 0 {
		report.doubt("the replicas were not compared")
		return report
	}
	compared := map[keyspace.PartitionID]bool{}
	for _, c := range after.Comparisons {
		subject := "the key space"
		if c.Partition != 0 {
			subject, compared[c.Partition] = fmt.Sprintf("partition %d", c.Partition), true
		}
		if c.Differs {
			report.fail(subject + ": " + c.Detail)
		} else if !c.Complete {
			report.doubt("%s: %s", subject, c.Detail)
		}
	}
	for _, partition := range after.Partitions {
		if !compared[partition.ID] {
			report.doubt("the replicas of partition %d were not compared", partition.ID)
		}
	}
	report.Covered = fmt.Sprintf("%d partitions", len(compared))
	return report
}

func checkCoverage(after *history.Recovery) Report {
	report := Report{Name: "key space covered"}
	if after == nil || len(after.Partitions) == 0 {
		report.doubt("the partitions were not listed")
		return report
	}
	report.Covered = fmt.Sprintf("%d partitions", len(after.Partitions))
	at := keyspace.UserRange.Start.String()
	for _, partition := range after.Partitions {
		if partition.Start != at {
			report.fail(fmt.Sprintf("a gap or an overlap: partition %d starts at %s, not at %s", partition.ID, partition.Start, at))
		}
		at = partition.End
	}
	if at != keyspace.UserRange.End.String() {
		report.fail("no partition owns what follows " + at)
	}
	return report
}

func checkExits(exits []history.Exit) Report {
	report := Report{Name: "no unplanned exit", Covered: fmt.Sprintf("%d exits", len(exits))}
	for _, exit := range exits {
		report.fail(fmt.Sprintf("%s ended by itself at %.1fs: %s", exit.Node, exit.At.Seconds(), exit.Detail))
	}
	return report
}

func checkRecovery(after *history.Recovery) Report {
	report := Report{Name: "recovery"}
	if after == nil {
		report.doubt("the cluster was not healed")
		return report
	}
	serving, settled := after.Serving, after.Settled
	report.Covered = fmt.Sprintf("serving after %.1fs, settled after %.1fs", serving.Took.Seconds(), settled.Took.Seconds())
	if serving.Obstacle != "" {
		report.fail(fmt.Sprintf("%.1fs after healing, the cluster still did not serve: %s", serving.Took.Seconds(), serving.Obstacle))
	} else if serving.Took > recoveryLimit {
		report.fail(fmt.Sprintf("the healed cluster took %.1fs to serve again; the limit is %s", serving.Took.Seconds(), recoveryLimit))
	}
	if settled.Obstacle != "" {
		report.fail(fmt.Sprintf("%.1fs after healing, the cluster had not settled: %s", settled.Took.Seconds(), settled.Obstacle))
	}
	if finished := after.Finished; finished.Obstacle != "" {
		report.fail(fmt.Sprintf("%.1fs after healing, transactions were unfinished: %s", finished.Took.Seconds(), finished.Obstacle))
	}
	return report
}
