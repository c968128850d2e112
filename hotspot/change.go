package hotspot

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// A rate has changed if it differs from the reported one by all of these shares: of the larger of the
// two, of the node's whole load, and of the hot floor. Smaller differences may be noise, or matter to no decision.
const (
	changeOfItself = 0.25
	changeOfTotal  = 0.1
	changeOfFloor  = 0.1
)

// ChangedSince reports whether the node's load is no longer what a report said, in all or at its
// busiest key, tenant or partition. It costs far less than a report.
func (d *Detector) ChangedSince(report *peerpb.LoadReport, now time.Time, floor Heat) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.advance(now)
	total := d.total.recent(d.age).Heat()
	differs := func(heat Heat, reported *peerpb.Traffic) bool {
		was := trafficFrom(reported).Heat()
		return max(heat-was, was-heat) > max(changeOfItself*max(heat, was), changeOfTotal*total, changeOfFloor*floor)
	}
	if changed := differs(total, report.GetTotal().GetRecent()); changed || total == 0 {
		return changed
	}
	for t, reported := range map[*table][]*peerpb.Usage{&d.keys: report.GetKeys(), &d.tenants: report.GetTenants()} {
		for _, e := range t.topRecent(1, d.age) {
			was, _ := slicex.Find(reported, func(u *peerpb.Usage) bool { return bytes.Equal(u.GetName(), e.name) })
			if differs(e.recent(d.age).Heat(), was.GetRecent()) {
				return true
			}
		}
	}
	return slices.ContainsFunc(d.partitions.topRecent(1, d.age), func(e *entry) bool {
		was, _ := slicex.Find(report.GetPartitions(), func(u *peerpb.PartitionUsage) bool { return u.GetPartition() == binary.BigEndian.Uint64(e.name) })
		return differs(e.recent(d.age).Heat(), was.GetRecent())
	})
}

// Diagnosed reports whether anything in the view is hot.
func (v *View) Diagnosed() bool {
	return len(v.Sequences) > 0 || slices.ContainsFunc(v.Keys, func(k KeyLoad) bool { return k.Diagnosis != "" }) ||
		slices.ContainsFunc(v.Partitions, func(p PartitionLoad) bool { return p.Diagnosis != "" }) ||
		slices.ContainsFunc(v.Tenants, func(t TenantLoad) bool { return t.Diagnosis != "" })
}
