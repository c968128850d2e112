package hotspot

import (
	"bytes"
	"slices"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Inserts are sampled in two windows. The short one shows a sequence at once. The long one is for
// keys that advance in coarse steps, such as a time in whole seconds with a random tail.
const (
	shortInsertsPerSlot = 192
	longInsertsPerSlot  = 48
)

// isInsert reports whether a request may be part of a sequence.
func (r *Request) isInsert() bool {
	writes := r.Kind == pb.Kind_KIND_PUT || r.Kind == pb.Kind_KIND_INCREMENT || r.Kind == pb.Kind_KIND_ADD
	return writes && !r.Bulk && !r.Conflict && r.Address.Whole() && !r.Address.Lane().IsStripe()
}

// inserts holds a uniform sample of the keys that were written in each slot of a window.
type inserts struct {
	slotLength time.Duration
	perSlot    int
	slots      []insertSlot
}

type insertSlot struct {
	number int64
	seen   int
	kept   []insert
}

type insert struct {
	// In address, every lane of a span is replaced by lane 1, which puts the span's keys back in
	// order.
	address       []byte
	at            age
	writes, bytes float32
}

func newInserts(slotLength time.Duration, whole, perSlot int) inserts {
	return inserts{slotLength: slotLength, perSlot: perSlot, slots: make([]insertSlot, whole+1)}
}

func (w *inserts) add(r *Request, s *sample) {
	number := s.at.slot(w.slotLength)
	slot := &w.slots[number%int64(len(w.slots))]
	if slot.number != number {
		slot.number, slot.seen, slot.kept = number, 0, slot.kept[:0]
	}
	slot.seen++
	place, places := int(s.random*float32(slot.seen)), w.perSlot
	if len(r.Address) > maxSampledAddress { // Fewer of the longest keys are kept, to bound memory.
		places /= 3
	}
	if len(slot.kept) < places {
		place = len(slot.kept)
		slot.kept = slices.Grow(slot.kept, 1)[:place+1]
	} else if place >= places {
		return
	}
	in := &slot.kept[place]
	in.address, in.at, in.writes, in.bytes = append(in.address[:0], r.Address...), s.at, s.writes, s.writeBytes
	lane := keyStart(in.address) - 1
	in.address[lane] = min(in.address[lane], 1)
}

// keyStart returns where the key begins in a whole address.
func keyStart(address []byte) int { return bytes.IndexByte(address, 0) + 2 }

// sorted returns the window's inserts in address order, with each address once. Each insert is
// scaled up to stand for those that were not kept.
func (w *inserts) sorted(now age) []insert {
	var all []insert
	for _, slot := range w.slots {
		if now.slot(w.slotLength)-slot.number >= int64(len(w.slots)) {
			continue
		}
		all = slices.Grow(all, len(slot.kept))
		for _, in := range slot.kept {
			scale := float32(slot.seen) / float32(len(slot.kept))
			in.writes, in.bytes = in.writes*scale, in.bytes*scale
			all = append(all, in)
		}
	}
	slices.SortFunc(all, func(a, b insert) int { return bytes.Compare(a.address, b.address) })
	return slices.CompactFunc(all, func(a, b insert) bool { return bytes.Equal(a.address, b.address) })
}
