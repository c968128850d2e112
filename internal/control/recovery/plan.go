// Package recovery brings a cluster back after partitions have lost a majority of their replicas for good.
// It needs neither a controller nor the system partition. docs/internals/recovery.md explains the design.
//
// The Coordinator, on whichever node an operator calls, has every Survivor halt. It makes a plan from
// what their stopped replicas hold, and has each carry out its part. Making the plan is a pure function.
// Package partition changes the replicas on the disk, and package transport fences off the lost nodes.
package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The lost nodes may have counted on after the survivors last heard from them. So each count goes on
// from a multiple of its stride, which is far more than they can have used.
const (
	nodeStride      = 1_000
	partitionStride = 1_000_000
	// countStride is for epochs, terms, events and the revisions of the cluster state.
	countStride = 1_000_000_000
	// versionGap is how far each incarnation's versions begin above those of the one before.
	versionGap = 1_000_000_000_000
)

// Surveys holds what each survivor has said of itself.
type Surveys map[keyspace.NodeID]*peerpb.SurveyResponse

func (s Surveys) nodes() []keyspace.NodeID { return slices.Sorted(maps.Keys(s)) }

// highest returns the highest of some number of the survivors.
func (s Surveys) highest(number func(*peerpb.SurveyResponse) uint64) (highest uint64) {
	for _, survey := range s {
		highest = max(highest, number(survey))
	}
	return highest
}

// state returns the newest cluster state that any survivor has.
func (s Surveys) state() (newest *peerpb.ClusterState) {
	for _, node := range s.nodes() {
		if state := s[node].GetState(); newest == nil || state.GetRevision() > newest.GetRevision() {
			newest = state
		}
	}
	return newest
}

// descriptors returns all that the survivors have or have heard of.
func (s Surveys) descriptors() (all []keyspace.Descriptor) {
	for _, node := range s.nodes() {
		all = append(all, slicex.Map(s[node].GetKnown(), keyspace.DescriptorFrom)...)
		for _, held := range s[node].GetCopies() {
			all = append(all, keyspace.DescriptorFrom(held.GetPartition()))
		}
	}
	return all
}

// planner makes one plan.
type planner struct {
	surveys Surveys
	halt    *peerpb.Halt
	layout  *layout
	known   []keyspace.Descriptor
	spans   keyspace.Spans
}

// makePlan returns the plan for a recovery, in which the kept and the rebuilt partitions cover the key space once.
func makePlan(surveys Surveys, halt *peerpb.Halt, now time.Time) *peerpb.RebuildPlan {
	p := &planner{surveys: surveys, halt: halt, layout: newLayout(surveys), known: surveys.descriptors()}
	p.spans = spansOf(p.known)
	plan := &peerpb.RebuildPlan{
		Summary: &pb.RecoveryPlan{
			Incarnation: halt.GetIncarnation(), Lost: halt.GetLost(), Survivors: slicex.Numbers[uint64](surveys.nodes()), Kept: uint32(len(p.layout.kept)),
		},
		FromIncarnation: surveys.highest((*peerpb.SurveyResponse).GetIncarnation), Time: now.UnixNano(),
		LastEvent: p.jump(surveys.highest((*peerpb.SurveyResponse).GetLastEvent), countStride),
		State:     p.state(), Salts: p.salts(), KeptSalts: p.keptSalts(),
	}
	term, highestVersion := surveys.state().GetTerm(), uint64(0)
	for _, r := range p.layout.replicas {
		term, highestVersion = max(term, r.said.GetLastTerm()), max(highestVersion, r.said.GetVersion())
		if p.layout.retires(r) {
			plan.Retired = append(plan.Retired, &peerpb.RetiredRange{Node: uint64(r.node), Range: metastore.SpanOf(r.Range)})
		}
	}
	plan.Term, plan.Version = p.jump(term, countStride), p.firstVersion(highestVersion, now)
	p.addPartitions(plan)
	var unlisted bool
	plan.Summary.Transactions, unlisted = p.layout.transactionsInDoubt()
	plan.Summary.Warnings = p.warnings(unlisted)
	return plan
}

// attempts counts this attempt and the earlier ones since the survivors last ran. A lost node may have
// carried out each of those, and counted on from there.
func (p *planner) attempts() uint64 {
	return p.halt.GetIncarnation() - p.surveys.highest((*peerpb.SurveyResponse).GetIncarnation)
}

// firstVersion returns where versions go on from. The time in microseconds stands in for what is known if that
// is lost too. A restore begins at that time, and no partition takes a write in each microsecond.
func (p *planner) firstVersion(known uint64, now time.Time) uint64 {
	return max(known+p.attempts()*versionGap, uint64(max(now.UnixMicro(), 0))+p.halt.GetIncarnation()*versionGap)
}

// jump returns where a count goes on from. The incarnation stands in for what is known if that is lost too.
func (p *planner) jump(known, stride uint64) uint64 {
	return stride * max(p.halt.GetIncarnation(), (known+stride/2)/stride+p.attempts())
}

// addPartitions gives each piece a new id, since a survivor may have a tombstone for its source's.
// A piece with no source goes to each survivor in turn.
func (p *planner) addPartitions(plan *peerpb.RebuildPlan) {
	lastID, epoch := p.surveys.highest((*peerpb.SurveyResponse).GetLastPartition), uint64(0)
	for _, d := range p.known {
		lastID, epoch = max(lastID, uint64(d.ID)), max(epoch, uint64(d.Epoch))
	}
	plan.LastPartition, epoch = p.jump(lastID, partitionStride), p.jump(epoch, countStride)
	survivors := plan.Summary.Survivors
	for i, piece := range p.layout.pieces() {
		shown := &pb.RebuiltPartition{
			Partition: uint64(keyspace.SystemPartition), Start: []byte(piece.Start), End: []byte(piece.End), Node: survivors[i%len(survivors)], Loss: p.layout.lossIn(piece.Range),
		}
		if piece.Range != keyspace.SystemRange {
			plan.LastPartition++
			shown.Partition = plan.LastPartition
		}
		if source := piece.source; source != nil {
			shown.Node, shown.Source, shown.LastWriteTime = uint64(source.node), uint64(source.ID), source.said.GetTime()
		}
		plan.Summary.Rebuilt = append(plan.Summary.Rebuilt, shown)
		plan.Partitions = append(plan.Partitions, keyspace.Descriptor{
			ID: keyspace.PartitionID(shown.Partition), Range: piece.Range, Epoch: keyspace.Epoch(epoch), Spans: p.spans.Within(piece.Range),
			Replicas: []keyspace.Replica{{Node: keyspace.NodeID(shown.Node), ID: keyspace.ReplicaID(epoch)}},
		}.Proto())
	}
}

// state returns the state that the new incarnation begins with. A lost node that has replicas in kept
// partitions stays a member, dead and being removed, until the controller has replaced those.
func (p *planner) state() *peerpb.ClusterState {
	state := proto.CloneOf(p.surveys.state())
	state.Incarnation, state.LostNodes = p.halt.GetIncarnation(), slices.Compact(slices.Sorted(slices.Values(slices.Concat(state.LostNodes, p.halt.GetLost()))))
	state.Revision, state.LastNode = p.jump(state.Revision, countStride), p.jump(state.LastNode, nodeStride)
	// Only survivors are left to vote on the version, and each has marked its data directory.
	state.ActiveVersion = max(metastore.ActiveVersion(state), version.Recovery).Field()
	state.Members = slices.DeleteFunc(state.Members, func(member *peerpb.Member) bool {
		node := keyspace.NodeID(member.Id)
		return metastore.Lost(state, node) && !p.layout.keepsReplicaOn(node)
	})
	for _, member := range state.Members {
		if metastore.Lost(state, keyspace.NodeID(member.Id)) {
			member.Dead, member.Removing = true, true
		} else if found, ok := slicex.Find(p.halt.GetSurvivors(), func(peer *peerpb.PeerAddress) bool { return peer.GetNode() == member.Id }); ok {
			member.Address, member.Dead, member.ReplacedBy = found.GetAddress(), false, 0
		}
	}
	return state
}

// spansOf returns the bucketed spans of some descriptors. A span is for good, so an old descriptor
// shows it as well as a new one. Only an earlier recovery can have left two that overlap, and the newer stays.
func spansOf(descriptors []keyspace.Descriptor) (spans keyspace.Spans) {
	newestFirst := func(a, b keyspace.Descriptor) int { return cmp.Compare(b.Epoch, a.Epoch) }
	for _, d := range slices.SortedStableFunc(slices.Values(descriptors), newestFirst) {
		for _, span := range d.Spans {
			if len(spans.Within(span.Range)) == 0 {
				spans = spans.With(span)
			}
		}
	}
	return spans
}

// salts returns the latest generation of each counter that has value in its stripes, and whose home is rebuilt.
func (p *planner) salts() []*peerpb.SaltRecord {
	salts := map[keyspace.Address]*peerpb.SaltRecord{}
	for _, r := range p.layout.replicas {
		for _, stripe := range r.said.GetStripes() {
			address := keyspace.Address(stripe.GetAddress())
			tenant, lane, key := address.Decode()
			home := keyspace.Encode(tenant, 0, key)
			if span := p.spans.Find(keyspace.Position{Address: home}); span != nil {
				home = keyspace.Encode(tenant, span.Lane(key), key)
			}
			if p.layout.sourceAt(address) != r || !p.layout.isRebuilt(home) || stripe.GetGeneration() < salts[home].GetGeneration() {
				continue
			}
			if stripe.GetGeneration() > salts[home].GetGeneration() || salts[home] == nil {
				salts[home] = &peerpb.SaltRecord{Address: []byte(home), Generation: stripe.GetGeneration()}
			}
			salts[home].Stripes = max(salts[home].Stripes, uint32(lane-keyspace.FirstStripe)+1)
		}
	}
	return slicex.Map(slices.Sorted(maps.Keys(salts)), func(home keyspace.Address) *peerpb.SaltRecord { return salts[home] })
}

// keptSalts returns the salted counters whose homes are kept, and whose versions therefore do not jump by themselves.
func (p *planner) keptSalts() (salts []*peerpb.SaltRecord) {
	for _, route := range p.layout.kept {
		salts = append(salts, p.layout.groups[route.ID].mostRecent().said.GetSalts()...)
	}
	return salts
}

func (p *planner) warnings(unlistedTransactions bool) (warnings []string) {
	loss, state := p.layout.lossIn(keyspace.SystemRange), p.surveys.state()
	if loss != pb.RebuiltPartition_LOSS_NONE {
		warnings = append(warnings, "The latest changes to tokens, settings and limits may be undone. A token that was revoked lately may be back, so check `kvctl token list`.")
	}
	if loss == pb.RebuiltPartition_LOSS_EVERYTHING {
		warnings = append(warnings, "Events, usage totals and operators' boundaries are lost. Tokens, settings and limits come from the survivors' own copies.")
	}
	if active := metastore.ActiveVersion(state); active < version.Recovery {
		warnings = append(warnings, fmt.Sprintf("The active version rises from %d to %d, even if upgrade.hold is on. An older kvd can then no longer take part.", active, version.Recovery))
	}
	if unlistedTransactions {
		warnings = append(warnings, "More transactions may be in doubt than are listed.")
	}
	return warnings
}

// losesAnything reports whether some partition of a plan has lost its majority.
func losesAnything(plan *pb.RecoveryPlan) bool {
	return slices.ContainsFunc(plan.GetRebuilt(), func(p *pb.RebuiltPartition) bool { return p.GetLoss() != pb.RebuiltPartition_LOSS_NONE })
}
