package main

import (
	"cmp"
	"io"
	"time"

	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type (
	heatJSON struct {
		ReadsPerS  float64 `json:"reads_per_s"`
		WritesPerS float64 `json:"writes_per_s"`
		Share      float64 `json:"share"`
		Diagnosis  string  `json:"diagnosis"`
		Remedy     string  `json:"remedy"`
	}
	hotKeyJSON struct {
		Tenant string `json:"tenant"`
		keyJSON
		Partition uint64 `json:"partition"`
		Stripes   uint32 `json:"stripes,omitempty"`
		heatJSON
	}
	hotSequenceJSON struct {
		Tenant string `json:"tenant"`
		prefixJSON
		Falling bool      `json:"falling"`
		Span    *spanJSON `json:"span,omitempty"`
		heatJSON
	}
	hotPartitionJSON struct {
		ID     uint64    `json:"id"`
		Start  boundJSON `json:"start"`
		End    boundJSON `json:"end"`
		Leader uint64    `json:"leader"`
		heatJSON
	}
	hotTenantJSON struct {
		Tenant string `json:"tenant"`
		heatJSON
	}
	hotCallerJSON struct {
		Caller string `json:"caller"`
		heatJSON
	}
	remedyInForceJSON struct {
		Remedy string `json:"remedy"`
		Tenant string `json:"tenant,omitempty"`
		*keyJSON
		Range   string    `json:"range,omitempty"`
		EndTime time.Time `json:"end_time,omitzero"`
		Until   string    `json:"until"`
	}
	hotJSON struct {
		OpsPerS    float64             `json:"ops_per_s"`
		Keys       []hotKeyJSON        `json:"keys"`
		Sequences  []hotSequenceJSON   `json:"sequences"`
		Partitions []hotPartitionJSON  `json:"partitions"`
		Tenants    []hotTenantJSON     `json:"tenants"`
		Callers    []hotCallerJSON     `json:"callers"`
		Waits      []*waitJSON         `json:"waits"`
		Remedies   []remedyInForceJSON `json:"remedies"`
		Throttles  []throttleJSON      `json:"throttles"`
		Limits     []limitJSON         `json:"limits"`
	}
)

func jsonHeat(h *pb.Heat) heatJSON {
	return heatJSON{h.GetReadsPerS(), h.GetWritesPerS(), h.GetShare(), h.GetDiagnosis(), h.GetRemedy()}
}

func jsonRemedyInForce(r *pb.RemedyStatus) remedyInForceJSON {
	shown := remedyInForceJSON{Remedy: r.Remedy, Tenant: r.Tenant, Range: r.Range, Until: r.Until}
	if key := jsonKey(string(r.Key)); len(r.Key) > 0 {
		shown.keyJSON = &key
	}
	if r.EndTime != nil {
		shown.EndTime = r.EndTime.AsTime()
	}
	return shown
}

func jsonHot(hot *pb.HotResponse) hotJSON {
	return hotJSON{
		OpsPerS: hot.OpsPerS,
		Keys: each(hot.Keys, func(k *pb.HotKey) hotKeyJSON {
			return hotKeyJSON{k.Tenant, jsonKey(string(k.Key)), k.Partition, k.Stripes, jsonHeat(k.Heat)}
		}),
		Sequences: each(hot.Sequences, func(s *pb.HotSequence) hotSequenceJSON {
			return hotSequenceJSON{s.Tenant, jsonPrefix(s.Prefix), s.Falling, jsonSpan(s.Span), jsonHeat(s.Heat)}
		}),
		Partitions: each(hot.Partitions, func(p *pb.HotPartition) hotPartitionJSON {
			return hotPartitionJSON{p.Id, jsonBound(p.Start), jsonBound(p.End), p.Leader, jsonHeat(p.Heat)}
		}),
		Tenants:   each(hot.Tenants, func(t *pb.HotTenant) hotTenantJSON { return hotTenantJSON{t.Tenant, jsonHeat(t.Heat)} }),
		Callers:   each(hot.Callers, func(c *pb.HotCaller) hotCallerJSON { return hotCallerJSON{c.Caller, jsonHeat(c.Heat)} }),
		Waits:     each(hot.Waits, jsonWait),
		Remedies:  each(hot.Remedies, jsonRemedyInForce),
		Throttles: each(hot.Throttles, jsonThrottle),
		Limits:    each(hot.Limits, jsonLimit),
	}
}

func hotCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "hot", Short: "Show the busiest keys, partitions, tenants and callers", Args: arguments(0, 0),
		Long: `Show the busiest keys, partitions, tenants and callers of the last few seconds,
and any sequences: prefixes whose new keys keep rising or falling.
Those that are hot have a diagnosis and, once it is in force, a remedy. The table
has 20 keys and 5 of each of the others; -o json has 20 of all.
Below them are all remedies in force with how long each lasts, the throttles, and
the limits that are refusing calls.
Keys that transactions have held are listed with the time that writes waited.`,
		Example: "  kvctl hot\n  kvctl hot -o json | jq '.keys[0]'",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.Hot, &pb.HotRequest{}, func(hot *pb.HotResponse) error {
				return a.out.print(jsonHot(hot), func(w io.Writer) { hotTables(w, hot) })
			})
		},
	}
}

func hotTables(w io.Writer, hot *pb.HotResponse) {
	if hot.OpsPerS == 0 && len(hot.Waits) == 0 {
		row(w, "No traffic in the last few seconds. To make some: kvctl bench viral-item")
		remedyTable(w, hot.Remedies)
		printRestraints(w, hot.Limits, hot.Throttles)
		return
	}
	const few = 5
	linef(w, "%s operations a second.", perSecond(hot.OpsPerS))
	heatTable(w, hot.Keys, len(hot.Keys), []string{"KEY", "TENANT", "PARTITION", "STRIPES"},
		func(k *pb.HotKey) []string {
			return []string{string(k.Key), k.Tenant, id(k.Partition), id(uint64(k.Stripes))}
		})
	waitTable(w, hot.Waits[:min(len(hot.Waits), few)])
	heatTable(w, hot.Sequences, few, []string{"SEQUENCE", "TENANT", "DIRECTION", "LANES"}, sequenceCells)
	heatTable(w, hot.Partitions, few, []string{"PARTITION", "START", "LEADER"},
		func(p *pb.HotPartition) []string { return []string{id(p.Id), p.Start.GetText(), id(p.Leader)} })
	heatTable(w, hot.Tenants, few, []string{"TENANT"}, func(t *pb.HotTenant) []string { return []string{t.Tenant} })
	heatTable(w, hot.Callers, few, []string{"CALLER"}, func(c *pb.HotCaller) []string { return []string{c.Caller} })
	remedyTable(w, hot.Remedies)
	printRestraints(w, hot.Limits, hot.Throttles)
}

func remedyTable(w io.Writer, remedies []*pb.RemedyStatus) {
	if len(remedies) > 0 {
		row(w)
		row(w, "REMEDY IN FORCE", "APPLIES TO", "TENANT", "LASTS")
	}
	for _, r := range remedies {
		row(w, r.Remedy, cmp.Or(string(r.Key), r.Range, "all"), orDash(r.Tenant), r.Until)
	}
}

func sequenceCells(s *pb.HotSequence) []string {
	direction := "rising"
	if s.Falling {
		direction = "falling"
	}
	return []string{string(s.Prefix) + "*", s.Tenant, direction, id(uint64(s.Span.GetLanes()))}
}

// heatTable shows the first few of a list, and any later one that has a diagnosis.
func heatTable[T interface{ GetHeat() *pb.Heat }](w io.Writer, list []T, few int, titles []string, cells func(T) []string) {
	if len(list) == 0 {
		return
	}
	row(w)
	row(w, append(titles, "READS/S", "WRITES/S", "SHARE", "DIAGNOSIS", "REMEDY")...)
	for i, item := range list {
		if h := item.GetHeat(); i < few || h.GetDiagnosis() != "" {
			row(w, append(cells(item), perSecond(h.GetReadsPerS()), perSecond(h.GetWritesPerS()), percent(h.GetShare()),
				orDash(h.GetDiagnosis()), orDash(h.GetRemedy()))...)
		}
	}
}
