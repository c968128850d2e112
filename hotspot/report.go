package hotspot

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// ReportInterval is how often a node should report for a while after its load has changed.
const ReportInterval = 500 * time.Millisecond

// These limits bound how much one report names.
const (
	reportedRecentKeys = 16
	reportedSteadyKeys = 32
	reportedPartitions = 256
	reportedNames      = 24
	// The list of keys ends early once the keys add up to this size.
	reportedKeyBytes = 32 << 10
)

// Report says what the node has served recently. It is smaller than 128 KiB.
func (d *Detector) Report(now time.Time) *peerpb.LoadReport {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.advance(now)
	report := &peerpb.LoadReport{
		Time:    now.UnixNano(),
		Total:   d.usage(&entry{history: d.total}),
		Keys:    d.busiestKeys(),
		Tenants: d.busiestNames(&d.tenants),
		Callers: d.busiestNames(&d.callers),
		Profile: d.keySamples.profile(d.age, d.total.recent(d.age).Heat(), &d.sweeps),

		Sequences: d.sequences(),
	}
	for _, e := range d.partitions.topRecent(reportedPartitions, d.age) {
		report.Partitions = append(report.Partitions, &peerpb.PartitionUsage{
			Partition: binary.BigEndian.Uint64(e.name),
			Recent:    e.recent(d.age).proto(),
		})
	}
	return report
}

func (d *Detector) busiestKeys() []*peerpb.Usage {
	entries := d.keys.topRecent(reportedRecentKeys, d.age)
	for _, e := range d.keys.topSteady(reportedSteadyKeys, d.age) {
		if !slices.Contains(entries, e) {
			entries = append(entries, e)
		}
	}
	var keys []*peerpb.Usage
	budget := reportedKeyBytes
	for _, e := range entries {
		if budget -= len(e.name); budget < 0 {
			break
		}
		keys = append(keys, d.usage(e))
	}
	return keys
}

func (d *Detector) busiestNames(t *table) []*peerpb.Usage {
	var names []*peerpb.Usage
	for _, e := range t.topRecent(reportedNames, d.age) {
		names = append(names, d.usage(e))
	}
	return names
}

func (d *Detector) usage(e *entry) *peerpb.Usage {
	u := &peerpb.Usage{Name: bytes.Clone(e.name), Recent: e.recent(d.age).proto()}
	if e.long.slots != nil {
		u.Steady, u.Lately = e.steady(d.age).proto(), float32(e.lately(d.age).Ops())
	}
	return u
}
