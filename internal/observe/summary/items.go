package summary

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/plain"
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

func (g *Summary) list(hot *pb.HotResponse) {
	g.OpsPerS = hot.GetOpsPerS()
	sequences := each(hot.GetSequences(), func(s *pb.HotSequence) Item {
		return item("sequence", string(s.GetPrefix())+"*", s.GetTenant(), s.GetHeat())
	})
	keys := each(hot.GetKeys(), func(k *pb.HotKey) Item { return item("key", string(k.GetKey()), k.GetTenant(), k.GetHeat()) })
	g.Keys = append(sequences, keys...)
	slices.SortStableFunc(g.Keys, busiestFirst)
	g.Partitions = each(hot.GetPartitions(), func(p *pb.HotPartition) Item {
		return item("partition", fmt.Sprint(p.GetId()), p.GetStart().GetText(), p.GetHeat())
	})
	g.Tenants = each(hot.GetTenants(), func(t *pb.HotTenant) Item { return item("tenant", t.GetTenant(), "", t.GetHeat()) })
	g.Callers = each(hot.GetCallers(), func(c *pb.HotCaller) Item { return item("caller", c.GetCaller(), "", c.GetHeat()) })
	diagnosed, remedied := []Item{}, []Item{}
	for _, i := range slices.Concat(g.Keys, g.Tenants, g.Callers, g.Partitions) {
		if i.Diagnosis != "" {
			diagnosed = append(diagnosed, i)
		} else if i.Remedy != "" {
			remedied = append(remedied, i)
		}
	}
	g.Findings = append(diagnosed, remedied...)
}

func busiestFirst(a, b Item) int { return cmp.Compare(b.Share, a.Share) }
