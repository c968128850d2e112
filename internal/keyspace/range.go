package keyspace

import "bytes"

// Range is the addresses from Start up to, but not including, End.
type Range struct {
	Start, End Address
}

var (
	// SystemRange is what the system partition owns.
	SystemRange = Range{Start: "\x00", End: "\x01"}
	// UserRange is what all other partitions own between them.
	UserRange = Range{Start: "\x01", End: "\xff"}
)

// TenantRange covers every lane of a tenant.
func TenantRange(tenant Tenant) Range {
	return Range{Start: Encode(tenant, 0, nil), End: Address(tenant.encoded() + "\x01")}
}

// HomesOf covers the lanes that hold a tenant's keys, which are all but those of stripes.
func HomesOf(tenant Tenant) Range {
	return Range{Start: Encode(tenant, 0, nil), End: Encode(tenant, FirstStripe, nil)}
}

// KeyRange covers the keys [start, end) of one lane. An empty end means the end
// of the lane.
func KeyRange(tenant Tenant, lane Lane, start, end []byte) Range {
	r := Range{Start: Encode(tenant, lane, start)}
	switch {
	case len(end) > 0:
		r.End = Encode(tenant, lane, end)
	case lane < 255:
		r.End = Encode(tenant, lane+1, nil)
	default:
		r.End = TenantRange(tenant).End
	}
	return r
}

// PrefixEnd returns the lowest key above all keys with the prefix, or nil if
// there is none.
func PrefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			end := bytes.Clone(prefix[:i+1])
			end[i]++
			return end
		}
	}
	return nil
}

// Empty reports whether the range holds no address.
func (r Range) Empty() bool { return r.Start >= r.End }

// Contains reports whether a lies in the range.
func (r Range) Contains(a Address) bool { return r.Start <= a && a < r.End }

// Intersect returns the part that both ranges hold, which may be empty.
func (r Range) Intersect(other Range) Range {
	return Range{Start: max(r.Start, other.Start), End: min(r.End, other.End)}
}

// Overlaps reports whether the ranges share an address.
func (r Range) Overlaps(other Range) bool { return !r.Intersect(other).Empty() }

// String shows the range to people.
func (r Range) String() string { return "[" + r.Start.String() + ", " + r.End.String() + ")" }

// Position picks a partition: the owner of Address or, with Before, the owner of
// what lies just below it, which is where a reverse scan begins.
type Position struct {
	Address Address
	Before  bool
}

// Precedes reports whether the position lies in or below a range that ends at end.
func (p Position) Precedes(end Address) bool { return end > p.Address || p.Before && end == p.Address }

// Holds reports whether the position lies in the range.
func (r Range) Holds(p Position) bool {
	if p.Before {
		return r.Start < p.Address && p.Address <= r.End
	}
	return r.Contains(p.Address)
}
