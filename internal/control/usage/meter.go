// Package usage accounts for what each tenant uses. A node's Meter counts every
// operation, its Outbox keeps the counts until they are stored, and the controller's
// Ledger adds each of them once, however often it is sent. The package does no I/O.
package usage

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// Others takes the counts of the tenants for which there is no room. No client can name it.
	Others keyspace.Tenant = "_others"
	// maxMetered bounds the tenants that a node counts at a time.
	maxMetered = 1 << 15
)

// Counts is what a tenant has used. Bytes are those of keys and values.
type Counts struct {
	Reads, Writes         uint64
	ReadBytes, WriteBytes uint64
	Refused               uint64
	// Restored counts the keys that restores wrote. They are not billed, and only show that the tenant exists.
	Restored uint64
}

func (c Counts) plus(tc Counts) Counts {
	return Counts{c.Reads + tc.Reads, c.Writes + tc.Writes, c.ReadBytes + tc.ReadBytes, c.WriteBytes + tc.WriteBytes, c.Refused + tc.Refused, c.Restored + tc.Restored}
}

// Meter counts each tenant's operations exactly. For a tenant that is in use it takes no lock and
// allocates nothing. The zero value is ready, a nil Meter counts nothing, and it is safe for
// concurrent use.
type Meter struct {
	tenants sync.Map // of keyspace.Tenant to *counters
	size    atomic.Int64
}

type counters struct {
	reads, writes, readBytes, writeBytes, refused, restored atomic.Uint64
	// retired is set before the counters are read for the last time. A goroutine that adds to them and
	// then finds retired set moves what is left over to the tenant's new counters.
	retired atomic.Bool
}

// Served counts operations that were answered, and their bytes in all.
func (m *Meter) Served(tenant keyspace.Tenant, write bool, operations, bytes int) {
	if write {
		m.add(tenant, Counts{Writes: uint64(operations), WriteBytes: uint64(bytes)})
	} else {
		m.add(tenant, Counts{Reads: uint64(operations), ReadBytes: uint64(bytes)})
	}
}

// Refused counts operations that were turned away by a limit or for overload.
func (m *Meter) Refused(tenant keyspace.Tenant, operations int) {
	m.add(tenant, Counts{Refused: uint64(operations)})
}

// Restored counts a key that a restore wrote.
func (m *Meter) Restored(tenant keyspace.Tenant) { m.add(tenant, Counts{Restored: 1}) }

func (m *Meter) add(tenant keyspace.Tenant, counts Counts) {
	if m == nil || tenant == keyspace.SystemTenant {
		return
	}
	for counts != (Counts{}) {
		tc := m.countersOf(tenant)
		if tc.add(counts); !tc.retired.Load() {
			return
		}
		counts = tc.take()
	}
}

func (m *Meter) countersOf(tenant keyspace.Tenant) *counters {
	if tc, ok := m.tenants.Load(tenant); ok {
		return tc.(*counters)
	}
	if tenant != Others && m.size.Load() >= maxMetered {
		return m.countersOf(Others)
	}
	// The name is cloned because it may share its memory with a large request.
	tc, known := m.tenants.LoadOrStore(keyspace.Tenant(strings.Clone(string(tenant))), new(counters))
	if !known {
		m.size.Add(1)
	}
	return tc.(*counters)
}

// drain returns what was counted since the last call, and forgets the tenants that
// were idle. Calls must not overlap.
func (m *Meter) drain() map[keyspace.Tenant]Counts {
	drained := map[keyspace.Tenant]Counts{}
	if m == nil {
		return drained
	}
	for key, value := range m.tenants.Range {
		tenant, tc := key.(keyspace.Tenant), value.(*counters)
		counts := tc.take()
		if counts == (Counts{}) {
			m.tenants.Delete(tenant)
			m.size.Add(-1)
			tc.retired.Store(true)
			counts = tc.take()
		}
		if counts != (Counts{}) {
			drained[tenant] = drained[tenant].plus(counts)
		}
	}
	return drained
}

func (tc *counters) add(c Counts) {
	raise(&tc.reads, c.Reads)
	raise(&tc.writes, c.Writes)
	raise(&tc.readBytes, c.ReadBytes)
	raise(&tc.writeBytes, c.WriteBytes)
	raise(&tc.refused, c.Refused)
	raise(&tc.restored, c.Restored)
}

func raise(counter *atomic.Uint64, by uint64) {
	if by != 0 {
		counter.Add(by)
	}
}

func (tc *counters) take() Counts {
	return Counts{tc.reads.Swap(0), tc.writes.Swap(0), tc.readBytes.Swap(0), tc.writeBytes.Swap(0), tc.refused.Swap(0), tc.restored.Swap(0)}
}
