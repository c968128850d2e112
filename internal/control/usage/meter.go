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
}

func (c Counts) plus(d Counts) Counts {
	return Counts{c.Reads + d.Reads, c.Writes + d.Writes, c.ReadBytes + d.ReadBytes, c.WriteBytes + d.WriteBytes, c.Refused + d.Refused}
}

// Meter counts exactly. For a tenant that is in use it takes no lock and allocates
// nothing. The zero value is ready, a nil one counts nothing, and it is safe for
// concurrent use.
type Meter struct {
	dials sync.Map // of keyspace.Tenant to *dial
	size  atomic.Int64
}

type dial struct {
	reads, writes, readBytes, writeBytes, refused atomic.Uint64
	// retired is set before the dial is read for the last time. Whoever adds to it and
	// then finds this set carries what is left over to its successor.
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

func (m *Meter) add(tenant keyspace.Tenant, counts Counts) {
	if m == nil || tenant == keyspace.SystemTenant {
		return
	}
	for counts != (Counts{}) {
		d := m.dial(tenant)
		if d.add(counts); !d.retired.Load() {
			return
		}
		counts = d.take()
	}
}

func (m *Meter) dial(tenant keyspace.Tenant) *dial {
	if d, ok := m.dials.Load(tenant); ok {
		return d.(*dial)
	}
	if tenant != Others && m.size.Load() >= maxMetered {
		return m.dial(Others)
	}
	// The name may be part of a large request.
	d, known := m.dials.LoadOrStore(keyspace.Tenant(strings.Clone(string(tenant))), new(dial))
	if !known {
		m.size.Add(1)
	}
	return d.(*dial)
}

// drain returns what was counted since the last call, and forgets the tenants that
// were idle. Calls must not overlap.
func (m *Meter) drain() map[keyspace.Tenant]Counts {
	drained := map[keyspace.Tenant]Counts{}
	if m == nil {
		return drained
	}
	for key, value := range m.dials.Range {
		tenant, d := key.(keyspace.Tenant), value.(*dial)
		counts := d.take()
		if counts == (Counts{}) {
			m.dials.Delete(tenant)
			m.size.Add(-1)
			d.retired.Store(true)
			counts = d.take()
		}
		if counts != (Counts{}) {
			drained[tenant] = drained[tenant].plus(counts)
		}
	}
	return drained
}

func (d *dial) add(c Counts) {
	raise(&d.reads, c.Reads)
	raise(&d.writes, c.Writes)
	raise(&d.readBytes, c.ReadBytes)
	raise(&d.writeBytes, c.WriteBytes)
	raise(&d.refused, c.Refused)
}

func raise(counter *atomic.Uint64, by uint64) {
	if by != 0 {
		counter.Add(by)
	}
}

func (d *dial) take() Counts {
	return Counts{d.reads.Swap(0), d.writes.Swap(0), d.readBytes.Swap(0), d.writeBytes.Swap(0), d.refused.Swap(0)}
}
