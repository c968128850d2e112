package hotspot

import (
	"cmp"
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// samplesPerSlot bounds the detector's work. With fewer requests than this in a slot, every
	// request is sampled.
	samplesPerSlot = 2048

	keyEntries       = 1024
	partitionEntries = 1024
	tenantEntries    = 256
	callerEntries    = 256
	maxCallerBytes   = 128

	// splitMixStep is the increment of the SplitMix64 random number generator.
	splitMixStep = 0x9e3779b97f4a7c15
)

// Detector samples one node's requests into tables of a fixed size. It is safe
// for concurrent use.
type Detector struct {
	seed uint64
	// draws counts the random numbers that have been drawn. A request is sampled with a chance of
	// its units divided by stride, which is a power of two, so a heavy request is never passed
	// over. Neither field needs mu, which only scans and sampled requests take.
	draws, stride atomic.Uint64

	mu         sync.Mutex
	last       time.Time
	age        age
	sampled    int // samples in the current short slot, as if all were taken at the present stride
	total      history
	keySamples keySamples
	sweeps     sweeps
	surges     surges

	newInserts, olderInserts inserts

	keys, partitions, tenants, callers table
}

// NewDetector returns a detector whose sampling is decided by the seed.
func NewDetector(seed uint64) *Detector {
	d := &Detector{
		seed:       mix(seed + splitMixStep),
		total:      newHistory(true),
		keys:       newTable(keyEntries, true),
		partitions: newTable(partitionEntries, false),
		tenants:    newTable(tenantEntries, false),
		callers:    newTable(callerEntries, false),

		newInserts:   newInserts(shortSlot, shortSlots, shortInsertsPerSlot),
		olderInserts: newInserts(longSlot, longSlots, longInsertsPerSlot),
	}
	d.stride.Store(1)
	return d
}

// Observe counts requests that were served at now. It keeps no reference to their memory.
// About ten times a second, it returns the keys that have just surged, if there are any.
func (d *Detector) Observe(now time.Time, requests ...Request) (surged []Surge) {
	n := uint64(len(requests))
	draw, stride := d.draws.Add(n)-n, d.stride.Load()
	locked := false
	for i := range requests {
		r := &requests[i]
		random, units := mix(d.seed+(draw+uint64(i))*splitMixStep), r.units()
		sampled, scan := random&(stride-1) < units, r.Kind == pb.Kind_KIND_SCAN
		if !sampled && !scan {
			continue
		}
		if !locked {
			d.mu.Lock()
			d.advance(now)
			locked = true
		}
		var place page
		if scan {
			place = d.sweeps.follow(d.seed, r)
		}
		if sampled {
			d.record(r, place, max(1, float32(stride)/float32(units)), float32(random>>40)/(1<<24))
		}
		stride = d.stride.Load()
	}
	if locked {
		surged = d.surges.take(d.age)
		d.mu.Unlock()
	}
	return surged
}

func (d *Detector) record(r *Request, place page, weight, random float32) {
	s := sample{counts: r.counts(weight), at: d.age, random: random}
	s.heat = s.reads + s.writes + (s.readBytes+s.writeBytes)/bytesPerOp

	d.total.add(d.age, &s.counts)
	d.keySamples.add(r, place, &s)
	var hash uint64
	if key := string(cmp.Or(r.Key, r.Address)); r.Kind != pb.Kind_KIND_SCAN && !r.Part {
		hash = hashString(d.seed, key)
		d.keys.add(key, hash, &s)
	}
	if r.Key != "" { // a stripe is a remedy already
		hash = 0
	}
	d.surges.add(r, hash, &s)
	if r.isInsert() {
		d.newInserts.add(r, &s)
		d.olderInserts.add(r, &s)
	}
	var id [8]byte
	binary.BigEndian.PutUint64(id[:], uint64(r.Partition))
	d.partitions.add(string(id[:]), mix(d.seed+uint64(r.Partition)), &s)
	tenant := string(r.Address.Tenant())
	d.tenants.add(tenant, hashString(d.seed, tenant), &s)
	if caller := r.Caller[:min(len(r.Caller), maxCallerBytes)]; caller != "" {
		d.callers.add(caller, hashString(d.seed, caller), &s)
	}

	// During a burst, the sampling rate is halved without waiting for the end of the slot.
	if d.sampled++; d.sampled > samplesPerSlot*3/2 {
		d.stride.Store(min(d.stride.Load()*2, 1<<24))
		d.sampled /= 2
	}
}

// advance moves the windows on to now. Callers race, so now may be a little earlier than the last
// time seen. If it is much earlier, the clock was set back.
func (d *Detector) advance(now time.Time) {
	passed := now.Sub(d.last)
	if d.last.IsZero() || passed < -time.Second {
		d.last = now
		return
	}
	if passed <= 0 {
		return
	}
	before := d.age
	d.last, d.age = now, before+age(min(passed, time.Minute))

	if slots := d.age.slot(shortSlot) - before.slot(shortSlot); slots > 0 {
		stride := d.stride.Load()
		for expected := max(int64(d.sampled), 1) / slots; stride > 1 && expected < samplesPerSlot/2; expected *= 2 {
			stride /= 2
		}
		d.stride.Store(stride)
		d.sampled = 0
	}
	if halvings := d.age.slot(scoreHalfLife) - before.slot(scoreHalfLife); halvings > 0 {
		for _, t := range []*table{&d.keys, &d.partitions, &d.tenants, &d.callers} {
			t.decay(float32(math.Exp2(-float64(halvings))))
		}
	}
}
