package maintenance

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// A count lists the largest few tenants for a status, and up to maxTenants for usage reports.
	largestTenants = 64
	maxTenants     = 1 << 16
	keySamples     = 128
	// requestOverheadBytes is counted for a remembered request beside its key and its id.
	requestOverheadBytes = 64
)

// Count is what one pass over a range found. It never changes once it is published.
type Count struct {
	SizeBytes, Keys int64
	// Middle divides the bytes in two. It is empty if no address does.
	Middle keyspace.Address
	// Largest has the largest tenants, in the order of their names.
	Largest  []TenantSize
	ByTenant TenantSizes

	// The count holds for this range, and began in this term after this many clears.
	covered keyspace.Range
	term    keyspace.Term
	clears  uint64
	// writtenBytes and removedBytes are the replica's totals when the count began. growth is the
	// share of its recent writes that made the partition larger.
	writtenBytes int64
	removedBytes int64
	growth       float64
	endedAt      time.Duration
	took         time.Duration
}

// TenantSizes is what each tenant had in a partition when it was last counted. It never changes.
type TenantSizes struct {
	Range   keyspace.Range
	Epoch   keyspace.Epoch
	Tenants []TenantSize
}

// TenantSize is what one tenant has in one partition.
type TenantSize struct {
	Tenant          keyspace.Tenant
	SizeBytes, Keys int64
}

// KeyBytes returns what the key of an address counts for in its tenant's storage.
func KeyBytes(a keyspace.Address) int64 {
	return int64(len(a) - len(keyspace.Encode(a.Tenant(), 0, nil)))
}

// RequestBytes is what a remembered request counts for in its tenant's storage. The row may be nil.
// Only the results of a transaction add to the count.
func RequestBytes(r storage.Request, row *peerpb.Remembered) int64 {
	bytes := KeyBytes(r.Address) + int64(len(r.ID)) + requestOverheadBytes
	if result := row.GetResult(); len(result.GetResults()) > 0 {
		bytes += int64(result.SizeVT())
	}
	return bytes
}

// IntentBytes is what an intent, which may be nil, counts for: as much as the record that it would write.
func IntentBytes(a keyspace.Address, intent *peerpb.Intent) int64 {
	if !intent.GetFound() {
		return 0
	}
	return KeyBytes(a) + int64(len(intent.Value))
}

// CountRange reads all of a range. If the context ends first, the count is too low.
func CountRange(ctx context.Context, view *storage.View, within keyspace.Range) *Count {
	s := &Count{covered: within}
	// samples are addresses about stride bytes apart. The first record is none of
	// them, so that a split at any leaves something on both sides.
	var samples []keyspace.Address
	var stride, sinceSample int64 = 1, 0
	var tenantPrefix []byte
	for address, record := range view.Records(within, false) {
		if s.Keys%4096 == 0 && ctx.Err() != nil {
			break
		}
		if sinceSample >= stride {
			if samples, sinceSample = append(samples, keyspace.Address(address)), 0; len(samples) == keySamples {
				samples, stride = everyOther(samples), 2*s.SizeBytes/keySamples
			}
		}
		if tenantPrefix == nil || !bytes.HasPrefix(address, tenantPrefix) {
			tenantPrefix = bytes.Clone(address[:bytes.IndexByte(address, 0)+1])
			s.Largest = append(largest(s.Largest, 2*maxTenants, maxTenants), TenantSize{Tenant: keyspace.Address(tenantPrefix).Tenant()})
		}
		size := int64(len(address) - len(tenantPrefix) - 1 + len(record.Value))
		// Stripes and their markers are the cluster's doing, and outlast the tenant's keys.
		if tenant := &s.Largest[len(s.Largest)-1]; !keyspace.Lane(address[len(tenantPrefix)]).IsStripe() {
			tenant.SizeBytes, tenant.Keys = tenant.SizeBytes+size, tenant.Keys+1
		}
		s.SizeBytes, s.Keys, sinceSample = s.SizeBytes+size, s.Keys+1, sinceSample+size
	}
	if len(samples) > 0 {
		s.Middle = samples[len(samples)/2]
	}
	s.ByTenant.Tenants = largest(withRequests(ctx, s.Largest, view, within), maxTenants, maxTenants)
	s.Largest = slices.Clone(largest(s.ByTenant.Tenants, largestTenants, largestTenants))
	slices.SortFunc(s.Largest, func(a, b TenantSize) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return s
}

// withRequests adds the remembered requests and the intents of a range to their tenants' sizes.
func withRequests(ctx context.Context, tenants []TenantSize, view *storage.View, within keyspace.Range) []TenantSize {
	var requests []TenantSize
	add := func(tenant keyspace.Tenant, bytes int64) {
		if len(requests) == 0 || requests[len(requests)-1].Tenant != tenant {
			requests = append(largest(requests, 2*maxTenants, maxTenants), TenantSize{Tenant: keyspace.Tenant(strings.Clone(string(tenant)))})
		}
		requests[len(requests)-1].SizeBytes += bytes
	}
	for request, row := range view.Requests(storage.Request{Address: within.Start}, within.End) {
		if add(request.Address.Tenant(), RequestBytes(request, row)); ctx.Err() != nil {
			break
		}
	}
	for address, intent := range view.Intents(within) {
		add(address.Tenant(), IntentBytes(address, intent))
	}
	if len(requests) == 0 {
		return tenants
	}
	all := slices.SortedFunc(slices.Values(append(tenants, requests...)), func(a, b TenantSize) int { return cmp.Compare(a.Tenant, b.Tenant) })
	merged := all[:1]
	for _, next := range all[1:] {
		if last := &merged[len(merged)-1]; last.Tenant == next.Tenant {
			last.SizeBytes, last.Keys = last.SizeBytes+next.SizeBytes, last.Keys+next.Keys
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

func everyOther(samples []keyspace.Address) []keyspace.Address {
	for i := range len(samples) / 2 {
		samples[i] = samples[2*i+1]
	}
	return samples[:len(samples)/2]
}

// largest keeps only the largest so many tenants, once there are more than limit.
func largest(tenants []TenantSize, limit, keep int) []TenantSize {
	if len(tenants) <= limit {
		return tenants
	}
	slices.SortStableFunc(tenants, func(a, b TenantSize) int { return cmp.Compare(b.SizeBytes, a.SizeBytes) })
	return tenants[:keep]
}
