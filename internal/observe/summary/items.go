package summary

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Item is a key, sequence, partition, tenant or caller, with its load.
type Item struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Where is a key's or sequence's tenant, or where a partition starts.
	Where      string  `json:"where"`
	ReadsPerS  float64 `json:"reads_per_s"`
	WritesPerS float64 `json:"writes_per_s"`
	Share      float64 `json:"share"`
	Diagnosis  string  `json:"diagnosis"`
	Remedy     string  `json:"remedy"`
}

func item(kind, name, where string, heat *pb.Heat) Item {
	return Item{
		kind, plain.Text(name), plain.Text(where),
		heat.GetReadsPerS(), heat.GetWritesPerS(), heat.GetShare(), plain.Text(heat.GetDiagnosis()), plain.Text(heat.GetRemedy()),
	}
}

func (s *Summary) list(hot *pb.HotResponse) {
	s.OpsPerS = hot.GetOpsPerS()
	sequences := each(hot.GetSequences(), func(q *pb.HotSequence) Item {
		return item("sequence", string(q.GetPrefix())+"*", q.GetTenant(), q.GetHeat())
	})
	keys := each(hot.GetKeys(), func(k *pb.HotKey) Item { return item("key", string(k.GetKey()), k.GetTenant(), k.GetHeat()) })
	s.Keys = append(sequences, keys...)
	slices.SortStableFunc(s.Keys, busiestFirst)
	s.Partitions = each(hot.GetPartitions(), func(p *pb.HotPartition) Item {
		return item("partition", fmt.Sprint(p.GetId()), p.GetStart().GetText(), p.GetHeat())
	})
	s.Tenants = each(hot.GetTenants(), func(t *pb.HotTenant) Item { return item("tenant", t.GetTenant(), "", t.GetHeat()) })
	s.Callers = each(hot.GetCallers(), func(c *pb.HotCaller) Item { return item("caller", c.GetCaller(), "", c.GetHeat()) })
	all := slices.Concat(s.Keys, s.Tenants, s.Callers, s.Partitions)
	s.Findings = append([]Item{}, slicex.Filter(all, func(i Item) bool { return i.Diagnosis != "" })...)
	s.Findings = append(s.Findings, slicex.Filter(all, func(i Item) bool { return i.Diagnosis == "" && i.Remedy != "" })...)
}

func busiestFirst(a, b Item) int { return cmp.Compare(b.Share, a.Share) }
