package recovery

import (
	"time"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// carryOut does this node's part of a plan that it has stored. Each step can be repeated after a crash,
// and the halt is lifted last.
func (s *Survivor) carryOut(plan *peerpb.RebuildPlan) error {
	self, partitions := keyspace.NodeID(s.Identity().GetNode()), slicex.Map(plan.GetPartitions(), keyspace.DescriptorFrom)
	rebuild := partition.Rebuild{
		Partitions: slicex.Filter(partitions, func(d keyspace.Descriptor) bool { return d.Replicas[0].Node == self }),
		Term:       keyspace.Term(plan.GetTerm()), Version: plan.GetVersion(), Salts: plan.GetSalts(), KeptSalts: plan.GetKeptSalts(), Replayed: func() { s.reached(afterReplay) },
		Amend: metastore.Beginning{
			State: plan.GetState(), Descriptors: partitions, LastPartition: keyspace.PartitionID(plan.GetLastPartition()), Event: eventOf(plan), Version: metastore.Version(plan.GetVersion()),
		}.Write,
	}
	for _, retired := range plan.GetRetired() {
		if keyspace.NodeID(retired.GetNode()) == self {
			rebuild.Retired = append(rebuild.Retired, metastore.RangeOf(retired.GetRange()))
		}
	}
	if err := rebuild.Run(s.Store); err != nil {
		return err
	}
	s.reached(afterReplace)
	agent.SaveState(s.Store, plan.GetState())
	s.reached(afterStateStored)
	s.save(&peerpb.RecoveryRecord{Plan: plan, HaltedFor: s.record.Load().GetHalt().GetIncarnation()})
	s.Logger.Warn("this node has done its part of a recovery", "incarnation", plan.GetSummary().GetIncarnation(), "rebuilt_here", len(rebuild.Partitions))
	return nil
}

func eventOf(plan *peerpb.RebuildPlan) metastore.Event {
	summary := plan.GetSummary()
	partitions := func(loss pb.RebuiltPartition_Loss) string {
		return english.Plural(slicex.Count(summary.GetRebuilt(), func(p *pb.RebuiltPartition) bool { return p.GetLoss() == loss }), "partition", "")
	}
	var without reason.Reason
	if len(summary.GetLost()) > 0 {
		without = reason.Format("An operator gave up %s for good.", slicex.Numbers[keyspace.NodeID](summary.GetLost()))
	}
	return metastore.Event{
		Event: &pb.Event{Action: "recover", Sequence: plan.GetLastEvent() + 1, Time: timestamppb.New(time.Unix(0, plan.GetTime())), Actor: plan.GetActor()},
		About: reason.Fixed("cluster"),
		Why: reason.Format("A recovery began incarnation %s, in which %s may lack the latest writes, %s had no copy left, and %s may have taken effect in part. %s",
			summary.GetIncarnation(), partitions(pb.RebuiltPartition_LOSS_LATEST_WRITES), partitions(pb.RebuiltPartition_LOSS_EVERYTHING),
			english.Plural(len(summary.GetTransactions()), "transaction", ""), without),
	}
}
