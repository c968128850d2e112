package usage

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// A row is one tenant's counts in one batch.
const (
	batchRows  = 2048
	reportRows = 2 * batchRows
	// Past backlogRows, counts stay in the meter, where they take no more room as they grow.
	backlogRows = 1 << 17
)

// sequence orders one node's batches. Its high half counts how often the node has started.
type sequence uint64

func sequenceOf(batch *peerpb.UsageBatch) sequence { return sequence(batch.GetSequence()) }

// Outbox numbers a node's counts, and keeps them until they are stored. It is not safe
// for concurrent use.
type Outbox struct {
	meter   *Meter
	run     uint32
	last    sequence // of the newest batch
	since   time.Time
	batches []*peerpb.UsageBatch
	// received is the last batch that the present controller has.
	received sequence
}

// NewOutbox goes on from what was last saved. The new outbox must be saved before anything is sent, or
// a later run could reuse its sequence numbers.
func NewOutbox(meter *Meter, saved *peerpb.UsageOutbox, now time.Time) *Outbox {
	run := saved.GetRun() + 1
	return &Outbox{meter: meter, run: run, last: sequence(run) << 32, since: now, batches: slices.Clone(saved.GetBatches())}
}

// Saved returns what to keep on disk. An old copy is harmless.
func (o *Outbox) Saved() *peerpb.UsageOutbox {
	return &peerpb.UsageOutbox{Run: o.run, Batches: slices.Clone(o.batches)}
}

// Collect moves the meter's counts into batches, and reports whether there were any.
func (o *Outbox) Collect(now time.Time) bool {
	var rows []*peerpb.UsageCounts
	for tenant, counts := range o.meter.drain() {
		rows = append(rows, counts.proto(tenant))
	}
	for chunk := range slices.Chunk(rows, batchRows) {
		o.last++
		o.batches = append(o.batches, &peerpb.UsageBatch{Sequence: uint64(o.last), Since: o.since.UnixNano(), Tenants: chunk})
	}
	o.since = now
	return len(rows) > 0
}

// Full reports whether the backlog is so large that counts should be collected only to keep them from
// being lost.
func (o *Outbox) Full() bool {
	rows := slicex.Sum(o.batches, func(batch *peerpb.UsageBatch) int { return len(batch.GetTenants()) })
	return rows >= backlogRows
}

// Next returns the batches for a report. If anew is set, the controller may have changed, and may have
// none of them.
func (o *Outbox) Next(now time.Time, anew bool) []*peerpb.UsageBatch {
	if anew {
		o.received = 0
	}
	if waiting := len(o.batches) > 0 && sequenceOf(o.batches[len(o.batches)-1]) > o.received; !waiting && !o.Full() {
		o.Collect(now)
	}
	var next []*peerpb.UsageBatch
	rows := 0
	for _, batch := range o.batches {
		if sequenceOf(batch) <= o.received {
			continue
		}
		if rows += len(batch.GetTenants()); rows > reportRows {
			break
		}
		next = append(next, batch)
	}
	return next
}

// Settle takes the controller's answer to a report.
func (o *Outbox) Settle(receipt *peerpb.TenantUsageReceipt) {
	o.received = sequence(receipt.GetReceived())
	o.batches = slices.DeleteFunc(o.batches, func(batch *peerpb.UsageBatch) bool { return sequenceOf(batch) <= sequence(receipt.GetStored()) })
}

func (c Counts) proto(tenant keyspace.Tenant) *peerpb.UsageCounts {
	return &peerpb.UsageCounts{Tenant: string(tenant), Reads: c.Reads, Writes: c.Writes, ReadBytes: c.ReadBytes, WriteBytes: c.WriteBytes, Refused: c.Refused, Restored: c.Restored}
}

func countsFrom(p *peerpb.UsageCounts) Counts {
	return Counts{p.GetReads(), p.GetWrites(), p.GetReadBytes(), p.GetWriteBytes(), p.GetRefused(), p.GetRestored()}
}
