package sim

import (
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// Node is a simulated node. Its exported fields may be changed between runs.
type Node struct {
	ID        keyspace.NodeID
	Zone      string
	Draining  bool
	DiskBytes uint64
	RoundTrip time.Duration
	CPUWait   time.Duration

	detector        *hotspot.Detector
	down            bool
	downAt          time.Duration
	answered, spent float64 // in the present Run
	spentInTick     float64
}

// layout is the nodes and the partitions on them.
type layout struct {
	nodes []*Node // by id, from 1
	// partitions is in key order, without the system partition.
	partitions []*partition
	system     *partition
	lastID     keyspace.PartitionID
}

type partition struct {
	placement.Partition
	from, to Key
}

// Node returns a node by its id, which counts from 1.
func (l *layout) Node(id keyspace.NodeID) *Node { return l.nodes[id-1] }

func (l *layout) layOut(config Config) {
	l.system = l.newPartition(keyspace.SystemRange, 0)
	count := max(config.Partitions, 1)
	for i := range count {
		from, to := Keys*Key(i)/Key(count), Keys*Key(i+1)/Key(count)
		p := l.newPartition(keyspace.Range{Start: from.bound(), End: to.bound()}, i)
		p.from, p.to, p.SizeBytes, p.OperatorSplit = from, to, config.DataBytes/int64(count), i > 0
		l.partitions = append(l.partitions, p)
	}
}

func (l *layout) newPartition(span keyspace.Range, firstNode int) *partition {
	l.lastID++
	p := &partition{}
	p.ID, p.Range, p.Epoch = l.lastID, span, 1
	for i := range min(placement.MinReplicas, len(l.nodes)) {
		p.Replicas = append(p.Replicas, keyspace.Replica{Node: l.nodes[(firstNode+i)%len(l.nodes)].ID})
	}
	p.Leader = p.Replicas[0].Node
	return p
}

func (l *layout) index(address keyspace.Address) int {
	return sort.Search(len(l.partitions), func(i int) bool { return l.partitions[i].Range.End > address })
}

func (l *layout) owner(address keyspace.Address) *partition {
	if keyspace.SystemRange.Contains(address) {
		return l.system
	}
	return l.partitions[l.index(address)]
}

func (l *layout) all() []*partition { return append([]*partition{l.system}, l.partitions...) }

func (l *layout) liveVoters(p *partition) []keyspace.NodeID {
	return slices.DeleteFunc(p.Voters(), func(id keyspace.NodeID) bool { return l.Node(id).down })
}

// elect replaces the leaders that are down, and leaves a partition without a majority leaderless.
func (l *layout) elect(random *rand.Rand) {
	anyDown := slices.ContainsFunc(l.nodes, func(n *Node) bool { return n.down })
	for _, p := range l.all() {
		if !anyDown && p.Leader != 0 {
			continue
		}
		switch live := l.liveVoters(p); {
		case len(live) < p.Quorum():
			p.Leader = 0
		case !slices.Contains(live, p.Leader):
			p.Leader = live[random.IntN(len(live))]
		}
	}
}

func (p *partition) setReplicas(replicas []keyspace.Replica) {
	p.Replicas = replicas
	p.Epoch++
}

func without(replicas []keyspace.Replica, node keyspace.NodeID) []keyspace.Replica {
	return slices.DeleteFunc(slices.Clone(replicas), func(r keyspace.Replica) bool { return r.Node == node })
}

func (l *layout) split(left *partition, at keyspace.Address) {
	key := keyAt(at)
	l.lastID++
	left.Epoch++
	right := *left
	right.ID, right.Range.Start, right.from, right.OperatorSplit, right.OperatorMoved = l.lastID, at, key, false, time.Time{}
	right.SizeBytes = int64(float64(left.SizeBytes) * float64(left.to-key) / float64(max(left.to-left.from, 1)))
	l.partitions = slices.Insert(l.partitions, l.index(at)+1, &right)
	left.Range.End, left.to, left.SizeBytes = at, key, left.SizeBytes-right.SizeBytes
	left.Spans, right.Spans = left.Spans.Within(left.Range), right.Spans.Within(right.Range)
}

func (l *layout) merge(left *partition) {
	i := l.index(left.Range.End)
	right := l.partitions[i]
	left.Range.End, left.to, left.Epoch = right.Range.End, right.to, max(left.Epoch, right.Epoch)+1
	left.SizeBytes, left.Spans = left.SizeBytes+right.SizeBytes, left.Spans.With(right.Spans...)
	l.partitions = slices.Delete(l.partitions, i, i+1)
}

// bucket hashes a range of one partition over lanes.
func (l *layout) bucket(r keyspace.Range, lanes int, shardBy string) {
	p := l.owner(r.Start)
	p.Spans = p.Spans.With(keyspace.Span{Range: r, Lanes: lanes, ShardBy: shardBy})
	p.Epoch++
}

// homeOf returns where a named key is stored.
func (l *layout) homeOf(key string) keyspace.Address {
	address := keyspace.Encode(tenant, 0, []byte(key))
	if span := l.owner(address).Spans.Find(keyspace.Position{Address: address}); span != nil {
		return keyspace.Encode(tenant, span.Lane([]byte(key)), []byte(key))
	}
	return address
}
