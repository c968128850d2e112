package quota

import (
	"bytes"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// estimate is a tenant's size in the whole cluster. It is exact while the nodes' ranges cover
// the tenant. When a partition has no leader, or is yet to be counted after a split, it is
// the last size and what the nodes have added since.
type estimate struct {
	bytes int64
	exact bool
	// grown is each node's last report of its growth.
	grown map[keyspace.NodeID]growthReport
}

type growthReport struct {
	account accountID
	bytes   int64
}

// take replaces the estimate with that of a round.
func (e *estimate) take(tenant keyspace.Tenant, reports map[keyspace.NodeID]*peerpb.StorageReport) {
	if e.grown == nil {
		e.grown = map[keyspace.NodeID]growthReport{}
	}
	var ranges []*peerpb.StoredRange
	for node, report := range reports {
		now := growthReport{accountID(report.GetAccount()), report.GetGrownBytes()}
		if e.bytes += now.bytes; e.grown[node].account == now.account {
			e.bytes -= e.grown[node].bytes
		}
		e.grown[node], ranges = now, append(ranges, report.GetRanges()...)
	}
	counted, whole := sum(ranges, keyspace.HomesOf(tenant))
	if e.exact = whole; whole || counted > e.bytes {
		e.bytes = counted
	}
}

// sum adds up ranges, and reports whether they cover all addresses. Of two that overlap, as
// they may while a leader changes, it takes one.
func sum(ranges []*peerpb.StoredRange, all keyspace.Range) (total int64, whole bool) {
	slices.SortFunc(ranges, func(a, b *peerpb.StoredRange) int { return bytes.Compare(a.GetStart(), b.GetStart()) })
	at, whole := all.Start, true
	for _, r := range ranges {
		start := keyspace.Address(r.GetStart())
		if whole = whole && start == at; start >= at {
			total, at = total+r.GetBytes(), keyspace.Address(r.GetEnd())
		}
	}
	return total, whole && at == all.End
}
