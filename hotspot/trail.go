package hotspot

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	trailLength = 4096
	trailAge    = age(1500 * time.Millisecond)
	// Keys that differ only past this length look like one key in a profile.
	maxTrailAddress = 896

	profileSlices = 128
	profileBytes  = 48 << 10
)

// trail keeps the addresses of the latest samples. Sorted, they show where in
// the key space the load falls. It knows nothing of partitions, so a split does
// not make it stale.
type trail struct {
	marks []mark // a ring, once it is full
	next  int
	order []rank // scratch space for sorting
}

type mark struct {
	address []byte
	scanEnd []byte // empty but for scans
	at      age

	partition keyspace.PartitionID
	heat      float32
	page      page // zero but for scans
	absent    bool
	swept     bool // as of the latest profile
}

// rank stands for a mark while sorting. Comparing the first eight bytes past the
// common prefix as a number settles nearly every comparison.
type rank struct {
	head uint64
	mark *mark
}

func (t *trail) add(r *Request, place page, s *sample) {
	// At a low rate the ring stays short: a mark that has expired is reused.
	if t.next == len(t.marks) {
		if len(t.marks) == trailLength || len(t.marks) > 0 && s.at-t.marks[0].at > trailAge {
			t.next = 0
		} else {
			t.marks = append(t.marks, mark{})
		}
	}
	m := &t.marks[t.next]
	t.next++
	m.address = append(m.address[:0], r.Address[:min(len(r.Address), maxTrailAddress)]...)
	m.scanEnd = m.scanEnd[:0]
	if r.Kind == pb.Kind_KIND_SCAN {
		m.scanEnd = append(m.scanEnd, r.ScanEnd[:min(len(r.ScanEnd), maxTrailAddress)]...)
	}
	m.heat, m.at = s.heat, s.at
	m.partition, m.page, m.absent = r.Partition, place, r.Absent
}

// sorted returns the marks that have not expired, in address order.
func (t *trail) sorted(now age) []rank {
	order, shared := t.order[:0], maxTrailAddress
	for i := range t.marks {
		if m := &t.marks[i]; now-m.at <= trailAge {
			order = append(order, rank{mark: m})
			if first := order[0].mark.address; shared > len(first) || !bytes.HasPrefix(m.address, first[:shared]) {
				shared = min(shared, sharedPrefix(first, m.address))
			}
		}
	}
	for i := range order {
		var head [8]byte
		copy(head[:], order[i].mark.address[shared:])
		order[i].head = binary.BigEndian.Uint64(head[:])
	}
	slices.SortFunc(order, func(a, b rank) int {
		if a.head != b.head {
			return cmp.Compare(a.head, b.head)
		}
		return bytes.Compare(a.mark.address, b.mark.address)
	})
	t.order = order
	return order
}

type slice struct {
	start          []byte
	heat, crossing float32
	absent, swept  float32
}

// addKind counts a mark towards the part of the heat that it belongs to, if any.
func (s *slice) addKind(m *mark) {
	if m.swept {
		s.swept += m.heat
	} else if m.absent {
		s.absent += m.heat
	}
}

// profile divides the trail into slices of about equal heat, which add up to total.
func (t *trail) profile(now age, total Heat, sweeps *sweeps) []*peerpb.LoadSlice {
	order := t.sorted(now)
	var sum float32
	for _, r := range order {
		sum += r.mark.heat
	}
	if sum == 0 || total == 0 {
		return nil
	}
	sweeps.mark(order)
	// Few samples make few slices, and long keys make fewer still.
	for n := min(profileSlices, 8+len(order)/8); ; n /= 2 {
		parts := divide(order, sum/float32(n))
		countCrossings(parts, order)
		if encoded, size := encodeSlices(parts, float32(total)/sum); size <= profileBytes {
			return encoded
		}
	}
}

// divide fills slices up to about the given heat. A key that is as hot as that by
// itself gets a slice of its own.
func divide(order []rank, each float32) []slice {
	var parts []slice
	for i := 0; i < len(order); {
		first, address, heat := i, order[i].mark.address, float32(0)
		for ; i < len(order) && bytes.Equal(order[i].mark.address, address); i++ {
			heat += order[i].mark.heat
		}
		if len(parts) == 0 || heat >= each || parts[len(parts)-1].heat >= each {
			parts = append(parts, slice{start: address})
		}
		part := &parts[len(parts)-1]
		part.heat += heat
		for _, r := range order[first:i] {
			part.addKind(r.mark)
		}
	}
	return parts
}

func countCrossings(parts []slice, order []rank) {
	for _, r := range order {
		m := r.mark
		if len(m.scanEnd) == 0 {
			continue
		}
		i := sort.Search(len(parts), func(i int) bool { return bytes.Compare(parts[i].start, m.address) > 0 })
		for ; i < len(parts) && bytes.Compare(parts[i].start, m.scanEnd) < 0; i++ {
			parts[i].crossing += m.heat
		}
	}
}

func encodeSlices(parts []slice, scale float32) (encoded []*peerpb.LoadSlice, sizeBytes int) {
	var previous []byte
	for _, p := range parts {
		shared := sharedPrefix(previous, p.start)
		encoded = append(encoded, &peerpb.LoadSlice{
			Shared: uint32(shared), Suffix: bytes.Clone(p.start[shared:]), Heat: p.heat * scale, Crossing: p.crossing * scale,
			Absent: p.absent * scale, Swept: p.swept * scale,
		})
		previous = p.start
		sizeBytes += len(p.start) - shared
	}
	return encoded, sizeBytes
}

func sharedPrefix(a, b []byte) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
