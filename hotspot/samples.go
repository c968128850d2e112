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
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	maxKeySamples   = 4096
	maxKeySampleAge = age(1500 * time.Millisecond)
	// fewestKeySamples are enough to divide a load among a few nodes.
	fewestKeySamples = 512
	// A load has risen if it is risenBy times what it was a moment before.
	risenBy = 1.3
	// Keys that differ only past this length look like one key in a profile.
	maxSampledAddress = 896

	profileSlices = 128
	profileBytes  = 48 << 10
)

// keySamples keeps the addresses of the latest sampled requests. Sorted, they show where in the
// key space the load falls. They are not grouped by partition, so a split does not make them
// stale.
type keySamples struct {
	ring  []keySample // grows up to maxKeySamples
	next  int
	order []sortKey // scratch space for sorting
}

type keySample struct {
	address []byte
	scanEnd []byte // empty unless the request is a scan
	at      age

	partition keyspace.PartitionID
	heat      float32
	page      page // zero unless the request is a scan
	absent    bool
	swept     bool // as of the latest profile
}

// sortKey stands for a sample during sorting. Its head is the first eight bytes after the common
// prefix, as a number, which settles nearly every comparison.
type sortKey struct {
	head   uint64
	sample *keySample
}

func (t *keySamples) add(r *Request, place page, s *sample) {
	// At a low rate the ring stays short, because an expired sample is reused.
	if t.next == len(t.ring) {
		if len(t.ring) == maxKeySamples || len(t.ring) > 0 && s.at-t.ring[0].at > maxKeySampleAge {
			t.next = 0
		} else {
			t.ring = append(t.ring, keySample{})
		}
	}
	m := &t.ring[t.next]
	t.next++
	m.address = append(m.address[:0], r.Address[:min(len(r.Address), maxSampledAddress)]...)
	m.scanEnd = m.scanEnd[:0]
	if r.Kind == pb.Kind_KIND_SCAN {
		m.scanEnd = append(m.scanEnd, r.ScanEnd[:min(len(r.ScanEnd), maxSampledAddress)]...)
	}
	m.heat, m.at = s.heat, s.at
	m.partition, m.page, m.absent = r.Partition, place, r.Absent
}

// lifetime returns the age of the oldest samples that still say where the load falls. If the load has
// just risen, those from before then do not: a split by them would waste pieces on cold keys.
func (t *keySamples) lifetime(now age) age {
	const third = maxKeySampleAge / 3
	var counts [3]int
	var heats [3]float32
	for i := range t.ring {
		if n := max(now-t.ring[i].at, 0) / third; n < 3 {
			counts[n], heats[n] = counts[n]+1, heats[n]+t.ring[i].heat
		}
	}
	switch {
	case counts[0]+counts[1]+counts[2] == maxKeySamples: // The ring has dropped the oldest ones already.
	case counts[0] >= fewestKeySamples && heats[0] > risenBy*heats[1]:
		return third
	case counts[0]+counts[1] >= fewestKeySamples && heats[0]+heats[1] > 2*risenBy*heats[2]:
		return 2 * third
	}
	return maxKeySampleAge
}

// sorted returns the samples that have not expired, in address order.
func (t *keySamples) sorted(now age) []sortKey {
	order, shared, lifetime := t.order[:0], maxSampledAddress, t.lifetime(now)
	for i := range t.ring {
		if m := &t.ring[i]; now-m.at <= lifetime {
			order = append(order, sortKey{sample: m})
			if first := order[0].sample.address; shared > len(first) || !bytes.HasPrefix(m.address, first[:shared]) {
				shared = min(shared, sharedPrefix(first, m.address))
			}
		}
	}
	for i := range order {
		var head [8]byte
		copy(head[:], order[i].sample.address[shared:])
		order[i].head = binary.BigEndian.Uint64(head[:])
	}
	slices.SortFunc(order, func(a, b sortKey) int {
		if a.head != b.head {
			return cmp.Compare(a.head, b.head)
		}
		return bytes.Compare(a.sample.address, b.sample.address)
	})
	t.order = order
	return order
}

type slice struct {
	start          []byte
	heat, crossing float32
	absent, swept  float32
}

// addKind adds a sample to the slice's swept or absent heat, if it is of either kind.
func (s *slice) addKind(m *keySample) {
	if m.swept {
		s.swept += m.heat
	} else if m.absent {
		s.absent += m.heat
	}
}

// profile divides the samples into slices of about equal heat, scaled so that they add up to
// total.
func (t *keySamples) profile(now age, total Heat, sweeps *sweeps) []*peerpb.LoadSlice {
	order := t.sorted(now)
	sum := slicex.Sum(order, func(r sortKey) float32 { return r.sample.heat })
	if sum == 0 || total == 0 {
		return nil
	}
	sweeps.flag(order)
	// With few samples there are few slices, and their number is halved until long keys fit the
	// report.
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
func divide(order []sortKey, each float32) []slice {
	var parts []slice
	for i := 0; i < len(order); {
		first, address, heat := i, order[i].sample.address, float32(0)
		for ; i < len(order) && bytes.Equal(order[i].sample.address, address); i++ {
			heat += order[i].sample.heat
		}
		if len(parts) == 0 || heat >= each || parts[len(parts)-1].heat >= each {
			parts = append(parts, slice{start: address})
		}
		part := &parts[len(parts)-1]
		part.heat += heat
		for _, r := range order[first:i] {
			part.addKind(r.sample)
		}
	}
	return parts
}

func countCrossings(parts []slice, order []sortKey) {
	for _, r := range order {
		m := r.sample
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
