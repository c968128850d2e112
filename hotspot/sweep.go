package hotspot

import "github.com/heatsink-kv/heatsink/internal/keyspace"

const (
	// sweepPages is how many consecutive pages make a sweep. Unrelated scans rarely line up that
	// often.
	sweepPages = 4
	// There is a slot for each lane, so the lanes of one scan never share a slot.
	sweepSlots = keyspace.MaxLanes + 1
)

// A sweep is one caller's scan that goes through a range page by page, as an export
// does. It can be very hot, but it asks for one page at a time and never comes back,
// so no split can share it among nodes.
//
// The sweeps type recognises sweeps by where their pages begin, which works for any client. If one
// caller runs several scans side by side, their pages arrive interleaved and do not count as a
// sweep.
type sweeps struct {
	slots   [sweepSlots]cursor
	lastRun runID
}

type (
	// scannerID is a hash of a caller and a tenant. It is 0 for a request that is not a scan.
	scannerID uint32
	runID     uint32
)

// page is a scan's place in a run of pages, each of which goes on from the one before.
type page struct {
	scanner scannerID
	run     runID
	// number counts from 1, and stops at sweepPages.
	number uint8
}

// cursor is the last page that a scanner read in one lane.
type cursor struct {
	page
	start, end []byte
	reverse    bool
}

// follow returns a scan's place in its run of pages. It must be given every scan, and not only a
// sample.
func (s *sweeps) follow(seed uint64, r *Request) page {
	scanner := scannerID(mix(hashString(seed, r.Caller)+hashString(seed, string(r.Address.Tenant()))*splitMixStep) | 1)
	last := &s.slots[(uint64(scanner)+uint64(r.Address.Lane()))%sweepSlots]
	start, end := r.Address[:min(len(r.Address), maxSampledAddress)], r.ScanEnd[:min(len(r.ScanEnd), maxSampledAddress)]

	// A page of a bucketed span overlaps the last one, since what was read ahead in each lane is
	// dropped. A sweep may also skip, over the partitions that other nodes serve.
	rises, falls := string(start) > string(last.start), string(end) < string(last.end)
	known := last.number >= sweepPages
	forward := rises && (last.number == 1 || !last.reverse) && (known || string(start) <= string(last.end))
	reverse := falls && (last.number == 1 || last.reverse) && (known || string(end) >= string(last.start))
	if last.scanner == scanner && (forward || reverse) {
		last.number, last.reverse = min(last.number+1, sweepPages), !forward
	} else {
		s.lastRun++
		last.page = page{scanner, s.lastRun, 1}
	}
	last.start, last.end = append(last.start[:0], start...), append(last.end[:0], end...)
	return last.page
}

// flag sets swept on the pages of each partition's hottest sweep, including its first pages. Any
// other sweep counts as ordinary load, because a split can separate the two.
func (s *sweeps) flag(order []sortKey) {
	// A run that has not ended may be the beginning of a sweep. If it is one among many scans, it
	// adds little heat.
	long := map[runID]bool{}
	for i := range s.slots {
		if last := &s.slots[i]; last.number > 0 {
			long[last.run] = true
		}
	}
	for _, r := range order {
		if r.sample.page.number >= sweepPages {
			long[r.sample.page.run] = true
		}
	}
	type sweeper struct {
		partition keyspace.PartitionID
		scanner   scannerID
	}
	heats, hottest := map[sweeper]float32{}, map[keyspace.PartitionID]sweeper{}
	for _, r := range order {
		if m := r.sample; m.page.number > 0 && long[m.page.run] {
			who := sweeper{m.partition, m.page.scanner}
			if heats[who] += m.heat; heats[who] > heats[hottest[m.partition]] {
				hottest[m.partition] = who
			}
		}
	}
	for _, r := range order {
		m := r.sample
		m.swept = m.page.number > 0 && long[m.page.run] && hottest[m.partition].scanner == m.page.scanner
	}
}
