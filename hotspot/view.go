package hotspot

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Diagnosis says why something is hot. It is empty for what is not.
type Diagnosis string

// The diagnoses, named as kvctl shows them.
const (
	ReadHotKey      Diagnosis = "read-hot-key"
	WriteHotKey     Diagnosis = "write-hot-key"
	WriteHotCounter Diagnosis = "write-hot-counter"
	Sequential      Diagnosis = "sequential"
	HotRange        Diagnosis = "hot-range"
	BigTenant       Diagnosis = "big-tenant"
)

// View is the load of the whole cluster at one moment. It is never changed, so it
// can be shared freely. The zero View is that of a cluster that has not reported.
type View struct {
	Total Traffic
	// Hot is the heat at which a key or partition is hot: the floor, or half of a node's fair
	// share if that is more. Something that was hot has cooled once it is below half of Hot.
	Hot Heat
	// Nodes holds the traffic of each node whose report is fresh. Traffic.Served is the work that
	// the node did.
	Nodes map[keyspace.NodeID]Traffic
	// Each of these lists has the busiest first. Partitions may name a partition that has just
	// been merged away.
	Keys       []KeyLoad
	Partitions []PartitionLoad
	Tenants    []TenantLoad
	Callers    []CallerLoad
	Sequences  []Sequence

	reported       map[keyspace.NodeID]time.Time
	keyIndex       map[keyspace.Address]int
	partitionIndex map[keyspace.PartitionID]int
	servers        map[keyspace.PartitionID][]*peerpb.LoadReport
}

// Load is some traffic, and its fraction of all operations.
type Load struct {
	Traffic
	Share float64
}

// KeyLoad is the load of one key.
type KeyLoad struct {
	Address keyspace.Address
	// Load is for ranking and showing: the key's share of the last ten seconds or,
	// if that has just changed sharply, of the last second.
	Load
	// Recent is the traffic of the last second alone. The diagnosis is based on it.
	Recent    Traffic
	Diagnosis Diagnosis
	// SpreadBy and FunnelledBy name a node that spreads the key's reads, or funnels its writes, by
	// reflex. They are 0 if none does, or if the controller has taken the remedy over.
	SpreadBy, FunnelledBy keyspace.NodeID
}

// PartitionLoad is the load of one partition over the last second.
type PartitionLoad struct {
	ID keyspace.PartitionID
	Load
	// Diagnosis is Sequential if the partition takes a hot sequence. It is HotRange only if the
	// partition would be hot even without its hot keys.
	Diagnosis Diagnosis
}

// TenantLoad is the load of a tenant over the last second.
type TenantLoad struct {
	Name string
	Load
	// Dominance is the tenant's heat divided by the heat at which it would be big, or 0 if no
	// other tenant is active. The tenant has cooled once this is below a half.
	Dominance float64
	Diagnosis Diagnosis
}

// CallerLoad is the load of a caller over the last second.
type CallerLoad struct {
	Name string
	Load
}

// Reported returns when a node made the report that the view holds, if it has one.
func (v *View) Reported(node keyspace.NodeID) (time.Time, bool) {
	at, ok := v.reported[node]
	return at, ok
}

// Key returns the load of a key, which is zero unless it is among some node's busiest.
func (v *View) Key(address keyspace.Address) KeyLoad {
	if i, ok := v.keyIndex[address]; ok {
		return v.Keys[i]
	}
	return KeyLoad{Address: address}
}

// Partition returns the load of a partition.
func (v *View) Partition(id keyspace.PartitionID) PartitionLoad {
	if i, ok := v.partitionIndex[id]; ok {
		return v.Partitions[i]
	}
	return PartitionLoad{ID: id}
}

// Slice is the load from Start up to the start of the next slice.
type Slice struct {
	Start keyspace.Address
	Heat  Heat
	// Crossing is the heat of the scans that a split at Start would divide in two.
	Crossing Heat
	// Absent is the part of Heat that comes from reads which found nothing. Swept is the part that
	// comes from one caller's scan going through the partition page by page.
	Absent, Swept Heat
}

// Add adds the load of another slice to this one.
func (s *Slice) Add(other Slice) {
	s.Heat, s.Absent, s.Swept = s.Heat+other.Heat, s.Absent+other.Absent, s.Swept+other.Swept
}

// Profile says where inside a partition its load falls, in address order. It is
// finest for a partition that takes much of a node's load.
func (v *View) Profile(partition keyspace.Descriptor) []Slice {
	var all []Slice
	reports := v.servers[partition.ID]
	for _, report := range reports {
		var start []byte
		for _, s := range report.GetProfile() {
			start = append(start[:min(int(s.GetShared()), len(start))], s.GetSuffix()...)
			if address := keyspace.Address(start); partition.Range.Contains(address) {
				// A node reports only the scans that it served. The partition's other nodes are
				// assumed to serve as many.
				all = append(all, Slice{
					Start: address, Heat: Heat(rate(s.GetHeat())), Crossing: Heat(rate(s.GetCrossing()) * float64(len(reports))),
					Absent: Heat(rate(s.GetAbsent())), Swept: Heat(rate(s.GetSwept())),
				})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Slice) int { return cmp.Compare(a.Start, b.Start) })
	profile := all[:0]
	for _, s := range all {
		if last := len(profile) - 1; last >= 0 && profile[last].Start == s.Start {
			profile[last].Add(s)
			profile[last].Crossing = max(profile[last].Crossing, s.Crossing)
		} else {
			profile = append(profile, s)
		}
	}
	return profile
}
