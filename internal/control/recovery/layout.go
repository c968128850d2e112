package recovery

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var everything = keyspace.Range{Start: keyspace.SystemRange.Start, End: keyspace.UserRange.End}

// replica is one survivor's copy of a partition.
type replica struct {
	keyspace.Descriptor
	node keyspace.NodeID
	said *peerpb.ReplicaCopy
}

func (r *replica) member() keyspace.Replica {
	return keyspace.Replica{Node: r.node, ID: keyspace.ReplicaID(r.said.GetReplica())}
}

// latest returns the members as of the end of the replica's log.
func (r *replica) latest() keyspace.Descriptor {
	return keyspace.DescriptorFrom(&pb.Descriptor{Replicas: r.said.GetMembers()})
}

// touches reports whether the replica holds part of a range, or is in a merge with a neighbour that does.
func (r *replica) touches(other keyspace.Range) bool {
	return r.Range.Overlaps(other) || metastore.RangeOf(r.said.GetMerging()).Overlaps(other) ||
		r.said.GetFrozen() && other.Holds(keyspace.Position{Address: r.Range.Start, Before: true})
}

// claim ranks the partitions that hold an address, by the epochs at which they do. A merge that is not yet
// applied may have been given up. So it outranks the frozen neighbour, but nothing that came of a thaw.
func (r *replica) claim(address keyspace.Address) uint64 {
	if frozenAt := r.said.GetAbsorbedEpoch(); frozenAt != 0 && metastore.RangeOf(r.said.GetMerging()).Contains(address) {
		return 2*frozenAt + 1
	}
	return 2 * uint64(r.Epoch)
}

// byLog orders the replicas of one partition as a raft election does. Of equals, the lowest node is the greatest.
func byLog(a, b *replica) int {
	return cmp.Or(cmp.Compare(a.said.GetLastTerm(), b.said.GetLastTerm()), cmp.Compare(a.said.GetLastIndex(), b.said.GetLastIndex()), cmp.Compare(b.node, a.node))
}

// group is all surviving replicas of one partition.
type group []*replica

func (g group) mostRecent() *replica { return slices.MaxFunc(g, byLog) }

// newest returns the replica with the latest descriptor. A merge that is not yet applied counts only in
// the most recent log, which has it if it was committed.
func (g group) newest() *replica {
	mostRecent := g.mostRecent()
	credible := slicex.Filter(g, func(r *replica) bool { return r == mostRecent || r.said.GetAbsorbedEpoch() == 0 })
	return slices.MaxFunc(credible, func(a, b *replica) int { return cmp.Compare(a.Epoch, b.Epoch) })
}

// members returns those that are applied, and those at the end of the log. Most come twice.
func (g group) members() []keyspace.Replica {
	return slices.Concat(g.newest().Replicas, g.mostRecent().latest().Replicas)
}

// includes reports whether a replica is a member, and not one that has yet to learn of its removal.
func (g group) includes(r *replica) bool {
	return slices.ContainsFunc(g.members(), func(m keyspace.Replica) bool { return m.Node == r.node && m.ID == r.member().ID })
}

func (g group) hasMemberOn(node keyspace.NodeID) bool {
	return slices.ContainsFunc(g.members(), func(m keyspace.Replica) bool { return m.Node == node })
}

// segment is a range within which no replica begins or ends, with the replicas that hold it.
type segment struct {
	keyspace.Range
	holders []*replica
}

// source returns the replica that has the segment's most recent data, or nil. The owners of an
// address have ever higher epochs, which picks the partition, and the logs then pick its replica.
func (s segment) source() *replica {
	if len(s.holders) == 0 {
		return nil
	}
	owner := slices.MaxFunc(s.holders, func(a, b *replica) int {
		return cmp.Or(cmp.Compare(a.claim(s.Start), b.claim(s.Start)), cmp.Compare(b.ID, a.ID))
	}).ID
	return slices.MaxFunc(slicex.Filter(s.holders, func(r *replica) bool { return r.ID == owner }), byLog)
}

// layout is where the survivors' replicas lie in the key space, and which partitions go on as they are.
type layout struct {
	replicas []*replica
	groups   map[keyspace.PartitionID]group
	// segments cover the key space, in order.
	segments []segment
	// working has the partitions that have a majority and are not out of date. Of those, kept go on
	// as they are, and rebuilt has the ranges that they leave.
	working map[keyspace.PartitionID]bool
	kept    keyspace.Directory
	rebuilt []keyspace.Range
}

func newLayout(surveys Surveys) *layout {
	l := &layout{groups: map[keyspace.PartitionID]group{}, working: map[keyspace.PartitionID]bool{}}
	for _, node := range surveys.nodes() {
		for _, said := range surveys[node].GetCopies() {
			r := &replica{Descriptor: keyspace.DescriptorFrom(said.GetPartition()), node: node, said: said}
			l.replicas, l.groups[r.ID] = append(l.replicas, r), append(l.groups[r.ID], r)
		}
	}
	l.cut()
	for _, id := range slices.Sorted(maps.Keys(l.groups)) {
		// The system partition is always rebuilt, which is how the new incarnation's records get into it.
		if l.working[id] = !l.superseded(l.groups[id]) && l.hasMajority(l.groups[id]); l.working[id] && id != keyspace.SystemPartition {
			l.kept = append(l.kept, keyspace.Route{Descriptor: l.groups[id].newest().Descriptor})
		}
	}
	slices.SortFunc(l.kept, func(a, b keyspace.Route) int { return cmp.Compare(a.Range.Start, b.Range.Start) })
	for before := -1; before != len(l.kept); {
		before, l.rebuilt = len(l.kept), l.kept.Gaps(everything)
		l.kept = slices.DeleteFunc(l.kept, l.losesMember)
	}
	return l
}

// losesMember reports whether a partition has a member that is still in a split or a merge with a range
// that is rebuilt. That member may so far be only a part of another partition's replica, whose log has the split.
func (l *layout) losesMember(route keyspace.Route) bool {
	g := l.groups[route.ID]
	return slices.ContainsFunc(l.within(route.Range), func(s segment) bool {
		return slices.ContainsFunc(s.holders, func(r *replica) bool {
			return l.retires(r) && (g.includes(r) || r.ID != route.ID && g.hasMemberOn(r.node))
		})
	})
}

func (l *layout) cut() {
	bounds := []keyspace.Address{everything.Start, keyspace.UserRange.Start, everything.End}
	for _, r := range l.replicas {
		bounds = append(bounds, r.Range.Start, r.Range.End)
	}
	slices.Sort(bounds)
	bounds = slices.Compact(bounds)
	for i := range len(bounds) - 1 {
		l.segments = append(l.segments, segment{Range: keyspace.Range{Start: bounds[i], End: bounds[i+1]}})
	}
	for _, r := range l.replicas {
		held := l.within(r.Range)
		for i := range held {
			held[i].holders = append(held[i].holders, r)
		}
	}
}

// within returns the segments that overlap a range.
func (l *layout) within(r keyspace.Range) []segment {
	from := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].End > r.Start })
	to := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].Start >= r.End })
	return l.segments[from:max(from, to)]
}

// sourceAt returns the replica that has an address's most recent data, or nil.
func (l *layout) sourceAt(address keyspace.Address) *replica {
	for _, s := range l.within(keyspace.Range{Start: address, End: address.Next()}) {
		return s.source()
	}
	return nil
}

// superseded reports whether another partition has taken over part of a group's range.
func (l *layout) superseded(g group) bool {
	newest := g.newest()
	return slices.ContainsFunc(l.within(newest.Range), func(s segment) bool {
		return slices.ContainsFunc(s.holders, func(r *replica) bool { return r.ID != newest.ID && r.claim(s.Start) >= newest.claim(s.Start) })
	})
}

// hasMajority reports whether the survivors can elect the replica that has the most recent log. They
// then hold every committed entry, including any later change of members.
func (l *layout) hasMajority(g group) bool {
	candidate := g.mostRecent()
	members, votes := candidate.latest(), 0
	for _, voter := range members.Replicas {
		if !voter.Learner && l.wouldVote(voter, candidate) {
			votes++
		}
	}
	return votes >= members.Quorum()
}

func (l *layout) wouldVote(voter keyspace.Replica, candidate *replica) bool {
	for _, s := range l.within(keyspace.Range{Start: candidate.Range.Start, End: candidate.Range.Start.Next()}) {
		for _, r := range s.holders {
			switch {
			case r.node != voter.Node:
			case r.ID == candidate.ID:
				return r.member() == voter && slices.Contains(r.latest().Replicas, candidate.member())
			default: // it has yet to apply the split that made the partition, and votes as an empty replica
				return r.Epoch < candidate.Epoch && r.member() == voter && slices.Contains(candidate.latest().Replicas, candidate.member())
			}
		}
	}
	return false
}

// retires reports whether a replica has to make way for the rebuilt partitions.
func (l *layout) retires(r *replica) bool { return slices.ContainsFunc(l.rebuilt, r.touches) }

func (l *layout) keepsReplicaOn(node keyspace.NodeID) bool {
	return slices.ContainsFunc(l.kept, func(route keyspace.Route) bool { return l.groups[route.ID].hasMemberOn(node) })
}

// isRebuilt reports whether an address lies in a rebuilt partition.
func (l *layout) isRebuilt(address keyspace.Address) bool {
	return l.kept.Find(keyspace.Position{Address: address}) == nil
}

// piece is the range of a rebuilt partition, and the replica that it is made from, if there is one.
type piece struct {
	keyspace.Range
	source *replica
}

// pieces cuts the rebuilt ranges wherever their source changes. The first is the system partition's.
func (l *layout) pieces() (pieces []piece) {
	for _, rebuilt := range l.rebuilt {
		for i, s := range l.within(rebuilt) {
			if source, last := s.source(), len(pieces)-1; i > 0 && s.Start != keyspace.UserRange.Start && pieces[last].source == source {
				pieces[last].End = s.End
			} else {
				pieces = append(pieces, piece{s.Range, source})
			}
		}
	}
	return pieces
}

// lossAt says what has become of the acknowledged writes at an address.
func (l *layout) lossAt(address keyspace.Address) pb.RebuiltPartition_Loss {
	switch source := l.sourceAt(address); {
	case !l.isRebuilt(address):
		return pb.RebuiltPartition_LOSS_NONE
	case source == nil:
		return pb.RebuiltPartition_LOSS_EVERYTHING
	case l.working[source.ID] && l.groups[source.ID].newest().Range.Contains(address):
		return pb.RebuiltPartition_LOSS_NONE
	}
	return pb.RebuiltPartition_LOSS_LATEST_WRITES
}

// lossIn returns the worst loss within a range.
func (l *layout) lossIn(r keyspace.Range) (worst pb.RebuiltPartition_Loss) {
	for _, s := range l.within(r) {
		worst = max(worst, l.lossAt(s.Start))
	}
	return worst
}
