package quota

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// roundResult is what one round has heard about one tenant.
type roundResult struct {
	reports []*peerpb.StorageReport
	// These count nodes. One that answers without a report does not measure the tenant: it
	// runs an older release, or has yet to hear of the limit.
	asked, answered int
}

// controllerCount returns the controller's last count, or nil if no report has it.
func (s roundResult) controllerCount() *int64 {
	for _, report := range s.reports {
		if report.ControllerBytes != nil {
			return report.ControllerBytes
		}
	}
	return nil
}

// accuracy says how far an estimate can be relied on.
type accuracy int

const (
	// leaderless means that some range has no leader that answers. It has its last known size.
	leaderless accuracy = iota
	// counting means that a leader is still counting a range, which may have any size.
	counting
	// unmeasured means that some range may have a leader that never reports on it. Only the
	// counted ranges are included, since what that leader removes would never be noticed.
	unmeasured
	// exact means that the counted ranges cover the tenant.
	exact
)

// estimate is a tenant's size in the whole cluster.
type estimate struct {
	accuracy accuracy
	// bytes is countedBytes and the last known sizes of the ranges that were not counted.
	bytes, countedBytes int64
	// parts add up to bytes.
	parts []part
}

// part is what a tenant has in a range.
type part struct {
	keyspace.Range
	bytes int64
}

// next returns the estimate after a round.
func (e estimate) next(tenant keyspace.Tenant, s roundResult) estimate {
	counted, anyCounting := countedParts(s.reports)
	next := estimate{accuracy: leaderless, parts: counted, countedBytes: sum(counted)}
	_, anyGap := part{Range: keyspace.HomesOf(tenant)}.outside(counted)
	switch {
	case !anyGap:
		next.accuracy = exact
	case len(s.reports) < s.answered:
		next.accuracy = unmeasured
	default:
		if anyCounting {
			next.accuracy = counting
		}
		for _, old := range e.parts {
			if rest, left := old.outside(counted); left {
				next.parts = append(next.parts, rest)
			}
		}
	}
	next.bytes = sum(next.parts)
	return next
}

// countedParts returns the counted ranges in order. Of two that overlap, as they may while a
// leader changes, it takes one.
func countedParts(reports []*peerpb.StorageReport) (counted []part, anyCounting bool) {
	var all []part
	for _, report := range reports {
		for _, r := range report.GetRanges() {
			if anyCounting = anyCounting || r.GetCounting(); !r.GetCounting() {
				all = append(all, part{keyspace.Range{Start: keyspace.Address(r.GetStart()), End: keyspace.Address(r.GetEnd())}, r.GetBytes()})
			}
		}
	}
	slices.SortFunc(all, func(a, b part) int { return cmp.Compare(a.Start, b.Start) })
	for _, p := range all {
		if len(counted) == 0 || p.Start >= counted[len(counted)-1].End {
			counted = append(counted, p)
		}
	}
	return counted, anyCounting
}

// outside returns the first stretch of p that the ordered parts do not cover, if there is one. That
// stretch gets all the bytes of p that the parts do not account for.
func (p part) outside(ordered []part) (rest part, left bool) {
	rest = p
	for _, other := range ordered {
		if !other.Overlaps(p.Range) {
			continue
		}
		if rest.bytes = max(0, rest.bytes-other.bytes); other.Start <= rest.Start {
			rest.Start = other.End
		} else {
			rest.End = min(rest.End, other.Start)
		}
	}
	return rest, !rest.Empty()
}

func sum(parts []part) (bytes int64) {
	for _, p := range parts {
		bytes += p.bytes
	}
	return bytes
}
