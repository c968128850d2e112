package hotspot

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	// A key with this share of all operations is measured well by a single second.
	prominentShare = 0.05
	// If a key's share has risen or fallen by this factor, its last ten seconds no longer describe
	// it.
	sharpChange = 4
)

// usage is peerpb.Usage, summed over nodes.
type usage struct {
	recent, steady Traffic
	lately         float64
}

func (u usage) plus(p *peerpb.Usage) usage {
	return usage{u.recent.plus(trafficFrom(p.GetRecent())), u.steady.plus(trafficFrom(p.GetSteady())), u.lately + rate(p.GetLately())}
}

// merger sums reports into a view.
type merger struct {
	view             *View
	total            usage
	keys             []usage // indexed like view.Keys
	tenants, callers map[string]Traffic
	sequences        map[sequenceID]int // positions in view.Sequences
}

func newMerger() *merger {
	return &merger{
		view: &View{
			Nodes:          map[keyspace.NodeID]Traffic{},
			reported:       map[keyspace.NodeID]time.Time{},
			keyIndex:       map[keyspace.Address]int{},
			partitionIndex: map[keyspace.PartitionID]int{},
			servers:        map[keyspace.PartitionID][]*peerpb.LoadReport{},
		},
		tenants: map[string]Traffic{},
		callers: map[string]Traffic{},

		sequences: map[sequenceID]int{},
	}
}

func (m *merger) add(node keyspace.NodeID, report *peerpb.LoadReport) {
	v := m.view
	v.Nodes[node] = trafficFrom(report.GetTotal().GetRecent())
	v.reported[node] = time.Unix(0, report.GetTime())
	m.total = m.total.plus(report.GetTotal())
	for _, u := range report.GetKeys() {
		address := keyspace.Address(u.GetName())
		i, ok := v.keyIndex[address]
		if !ok {
			i = len(v.Keys)
			v.keyIndex[address] = i
			v.Keys, m.keys = append(v.Keys, KeyLoad{Address: address}), append(m.keys, usage{})
		}
		m.keys[i] = m.keys[i].plus(u)
	}
	for _, reflex := range report.GetReflexes() {
		if i, ok := v.keyIndex[keyspace.Address(reflex.GetAddress())]; ok && reflex.GetWrites() {
			v.Keys[i].FunnelledBy = node
		} else if ok {
			v.Keys[i].SpreadBy = node
		}
	}
	for _, u := range report.GetPartitions() {
		id := keyspace.PartitionID(u.GetPartition())
		i, ok := v.partitionIndex[id]
		if !ok {
			i = len(v.Partitions)
			v.partitionIndex[id] = i
			v.Partitions = append(v.Partitions, PartitionLoad{ID: id})
		}
		v.Partitions[i].Traffic = v.Partitions[i].plus(trafficFrom(u.GetRecent()))
		v.servers[id] = append(v.servers[id], report)
	}
	for _, u := range report.GetSequences() {
		m.addSequence(u)
	}
	addNames(m.tenants, report.GetTenants())
	addNames(m.callers, report.GetCallers())
}

func addNames(sums map[string]Traffic, usages []*peerpb.Usage) {
	for _, u := range usages {
		name := string(u.GetName())
		sums[name] = sums[name].plus(trafficFrom(u.GetRecent()))
	}
}

func (m *merger) finish(scale Scale) *View {
	v := m.view
	v.Total = m.total.recent
	v.Hot = max(scale.Floor, v.Total.sharedHeat()/Heat(max(scale.LiveNodes, 1))/2)
	m.finishKeys()
	m.finishPartitions(scale.Directory)
	m.finishSequences(scale.Directory)
	for _, name := range busiestFirst(m.callers) {
		v.Callers = append(v.Callers, CallerLoad{name, m.load(m.callers[name])})
	}
	for _, name := range busiestFirst(m.tenants) {
		v.Tenants = append(v.Tenants, TenantLoad{Name: name, Load: m.load(m.tenants[name])})
	}
	m.finishTenants(scale)
	return v
}

func (m *merger) finishKeys() {
	v := m.view
	for i, u := range m.keys {
		v.Keys[i].Load, v.Keys[i].Recent, v.Keys[i].Diagnosis = m.keyLoad(u), u.recent, diagnoseKey(u.recent, v.Hot)
	}
	v.Keys = slices.DeleteFunc(v.Keys, func(k KeyLoad) bool { return k.Heat() == 0 })
	slices.SortFunc(v.Keys, func(a, b KeyLoad) int {
		if a.Heat() != b.Heat() {
			return cmp.Compare(b.Heat(), a.Heat())
		}
		return cmp.Compare(a.Address, b.Address)
	})
	clear(v.keyIndex)
	for i, k := range v.Keys {
		v.keyIndex[k.Address] = i
	}
}

// keyLoad chooses between the short and the long window for a key. It compares shares and not
// rates, so that a change in the cluster's whole load does not look like a change in each key's
// load.
func (m *merger) keyLoad(u usage) Load {
	recent := fraction(u.recent.Ops(), m.total.recent.Ops())
	lately := fraction(u.lately, m.total.lately)
	steady := fraction(u.steady.Ops(), m.total.steady.Ops())
	if max(recent, steady) >= prominentShare || diagnoseKey(u.recent, m.view.Hot) != "" || lately*sharpChange < steady {
		return Load{u.recent, recent}
	}
	return Load{u.steady.times(fraction(m.total.recent.Ops(), m.total.steady.Ops())), steady}
}

func diagnoseKey(t Traffic, hot Heat) Diagnosis {
	switch {
	case t.Heat() <= hot:
		return ""
	case t.ReadHeat() >= 2*t.WriteHeat(): // A write costs as much as several reads.
		return ReadHotKey
	case t.Adds > t.Writes/2:
		return WriteHotCounter
	}
	return WriteHotKey
}

func (m *merger) finishPartitions(directory keyspace.Directory) {
	v := m.view
	ofHotKeys := map[keyspace.PartitionID]Heat{}
	for _, k := range v.Keys {
		if k.Diagnosis == "" {
			continue
		}
		if route := directory.Find(keyspace.Position{Address: k.Address}); route != nil {
			ofHotKeys[route.ID] += k.Recent.Heat()
		}
	}
	for i := range v.Partitions {
		p := &v.Partitions[i]
		p.Share = fraction(p.Ops(), v.Total.Ops())
		if p.Heat()-ofHotKeys[p.ID] > v.Hot {
			p.Diagnosis = HotRange
		}
	}
	slices.SortFunc(v.Partitions, func(a, b PartitionLoad) int {
		return cmp.Or(cmp.Compare(b.Heat(), a.Heat()), cmp.Compare(a.ID, b.ID))
	})
	for i, p := range v.Partitions {
		v.partitionIndex[p.ID] = i
	}
}

// busiestFirst returns the names in order of their heat.
func busiestFirst(sums map[string]Traffic) []string {
	return slices.SortedFunc(maps.Keys(sums), func(a, b string) int {
		return cmp.Or(cmp.Compare(sums[b].Heat(), sums[a].Heat()), cmp.Compare(a, b))
	})
}

func (m *merger) load(t Traffic) Load { return Load{t, fraction(t.Ops(), m.view.Total.Ops())} }

func fraction(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return part / whole
}
