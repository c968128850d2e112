package partition

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage"
)

// A put does not read the record that it replaces, so nobody knows a partition's size
// as it goes. Its leader counts now and then, and estimates in between.

const (
	surveyInterval = 250 * time.Millisecond
	// After a count, the node rests this many times as long before the next one that
	// can wait. A partition that has changed little rests far longer.
	surveyRest      = 50
	quietSurveyRest = 1000
	// A status names the largest few tenants, and a census all up to a bound.
	surveyedTenants = 64
	censusTenants   = 1 << 16
	surveySamples   = 128
)

// survey is one count of a range.
type survey struct {
	covered         keyspace.Range
	term            keyspace.Term
	clears          uint64 // the replica's count, before this began
	sizeBytes, keys int64
	middle          keyspace.Address
	tenants         []TenantSize
	census          Census

	// writtenBytes is the replica's count at the time, and growth how much of what was
	// written before then made the partition larger.
	writtenBytes int64
	growth       float64
	endedAt      time.Duration
	took         time.Duration
}

// Census is what each tenant had in a partition when it was last counted. It never changes.
type Census struct {
	Range   keyspace.Range
	Epoch   keyspace.Epoch
	Tenants []TenantSize
}

// Censuses returns those of the partitions that the host leads. Each stays the same pointer
// until its partition is counted again.
func (h *Host) Censuses() []*Census {
	var all []*Census
	for _, r := range h.replicas() {
		if r.Leading() {
			if s := r.currentSurvey(); s != nil {
				all = append(all, &s.census)
			}
		}
	}
	return all
}

func (s *survey) estimate(writtenBytes int64) int64 {
	return s.sizeBytes + int64(s.growth*float64(writtenBytes-s.writtenBytes))
}

// currentSurvey returns the last count, unless the range has changed or been cleared since it began.
func (r *Replica) currentSurvey() *survey {
	if s := r.survey.Load(); s != nil && s.covered == r.state.Load().Range && s.clears == r.clears.Load() {
		return s
	}
	return nil
}

// surveyor counts the partitions that its host leads, one at a time.
type surveyor struct {
	host      *Host
	restUntil time.Duration
}

func (v *surveyor) step() {
	splitBytes := v.host.tuning.Load().SplitBytes
	for _, r := range v.host.replicas() {
		if r.Leading() && v.due(r, splitBytes) {
			s := r.takeSurvey()
			v.restUntil = s.endedAt + surveyRest*s.took
		}
	}
}

func (v *surveyor) due(r *Replica, splitBytes int64) bool {
	s, now := r.currentSurvey(), r.uptime()
	if s == nil || s.term != r.group.Term() { // only a leader notes the rows of request ids
		return true
	}
	written := r.writtenBytes.Load() - s.writtenBytes
	much := written > s.sizeBytes/8
	switch {
	case written == 0:
		return false
	case much && s.sizeBytes+written > splitBytes && s.estimate(r.writtenBytes.Load())+written/8 > splitBytes:
		return now > s.endedAt+4*s.took
	case much:
		return now > v.restUntil
	}
	return now > v.restUntil && now > s.endedAt+quietSurveyRest*s.took
}

func (r *Replica) takeSurvey() *survey {
	began, term, written, clears := r.uptime(), r.group.Term(), r.writtenBytes.Load(), r.clears.Load()
	view := r.host.config.Store.View()
	defer view.Close()
	state := r.state.Load()
	s := count(r.ctx, view, state.Range)
	s.census.Range, s.census.Epoch = state.Range, state.Epoch
	s.term, s.clears, s.writtenBytes, s.growth, s.endedAt = term, clears, written, 1, r.uptime()
	s.took = s.endedAt - began
	if last := r.currentSurvey(); last != nil && written > last.writtenBytes {
		s.growth = min(max(float64(s.sizeBytes-last.sizeBytes)/float64(written-last.writtenBytes), 0), 1)
	}
	r.survey.Store(s)
	return s
}

func count(ctx context.Context, view *storage.View, within keyspace.Range) *survey {
	s := &survey{covered: within}
	// samples are addresses about stride bytes apart. The first record is none of
	// them, so that a split at any leaves something on both sides.
	var samples []keyspace.Address
	var stride, sinceSample int64 = 1, 0
	var tenantPrefix []byte
	for address, record := range view.Records(within, false) {
		if s.keys%4096 == 0 && ctx.Err() != nil {
			break
		}
		if sinceSample >= stride {
			if samples, sinceSample = append(samples, keyspace.Address(address)), 0; len(samples) == surveySamples {
				samples, stride = everyOther(samples), 2*s.sizeBytes/surveySamples
			}
		}
		if tenantPrefix == nil || !bytes.HasPrefix(address, tenantPrefix) {
			tenantPrefix = bytes.Clone(address[:bytes.IndexByte(address, 0)+1])
			s.tenants = append(largest(s.tenants, 2*censusTenants, censusTenants), TenantSize{Tenant: keyspace.Address(tenantPrefix).Tenant()})
		}
		size := int64(len(address) - len(tenantPrefix) - 1 + len(record.Value))
		// Stripes and their markers are the cluster's doing, and outlast the tenant's keys.
		if tenant := &s.tenants[len(s.tenants)-1]; !keyspace.Lane(address[len(tenantPrefix)]).IsStripe() {
			tenant.SizeBytes, tenant.Keys = tenant.SizeBytes+size, tenant.Keys+1
		}
		s.sizeBytes, s.keys, sinceSample = s.sizeBytes+size, s.keys+1, sinceSample+size
	}
	if len(samples) > 0 {
		s.middle = samples[len(samples)/2]
	}
	s.census.Tenants = largest(withRequests(ctx, s.tenants, view, within), censusTenants, censusTenants)
	s.tenants = slices.Clone(largest(s.census.Tenants, surveyedTenants, surveyedTenants))
	slices.SortFunc(s.tenants, func(a, b TenantSize) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return s
}

// withRequests adds the remembered requests of a range to their tenants' sizes.
func withRequests(ctx context.Context, tenants []TenantSize, view *storage.View, within keyspace.Range) []TenantSize {
	var requests []TenantSize
	for request := range view.Requests(storage.Request{Address: within.Start}, within.End) {
		if tenant := request.Address.Tenant(); len(requests) == 0 || requests[len(requests)-1].Tenant != tenant {
			requests = append(largest(requests, 2*censusTenants, censusTenants), TenantSize{Tenant: keyspace.Tenant(strings.Clone(string(tenant)))})
		}
		if requests[len(requests)-1].SizeBytes += requestBytes(request); ctx.Err() != nil {
			break
		}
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

// noteRequestIDs counts the rows that some writes may have left as written, so that the
// partition is counted again.
func (r *Replica) noteRequestIDs(requests []request) {
	for _, q := range requests {
		if q.op.RequestId != "" {
			r.writtenBytes.Add(requestBytes(storage.Request{Address: q.at.Address, ID: q.op.RequestId}))
		}
	}
}

func everyOther(samples []keyspace.Address) []keyspace.Address {
	for i := range len(samples) / 2 {
		samples[i] = samples[2*i+1]
	}
	return samples[:len(samples)/2]
}

// largest cuts the tenants down to the largest so many, once there are more than limit.
func largest(tenants []TenantSize, limit, keep int) []TenantSize {
	if len(tenants) <= limit {
		return tenants
	}
	slices.SortStableFunc(tenants, func(a, b TenantSize) int { return cmp.Compare(b.SizeBytes, a.SizeBytes) })
	return tenants[:keep]
}
