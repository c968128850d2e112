package hotspot

import "time"

// A window covers some whole time slots and the current one. The short window shows new heat at
// once. The long one ranks keys whose popularity drifts.
const (
	shortSlot  = 250 * time.Millisecond
	shortSlots = 4
	longSlot   = time.Second
	longSlots  = 10
	// The last latelySlots of the long window distinguish a key whose load has stopped from one
	// whose load only pauses.
	latelySlots = 3

	// RecentWindow is the longest that a request counts towards a recent rate.
	RecentWindow = shortSlot * (shortSlots + 1)
)

// age is how long a detector has run. Unlike the clock, it never goes back.
type age time.Duration

func (a age) slot(length time.Duration) int64 { return int64(time.Duration(a) / length) }

// span returns the seconds that some whole slots and the current one cover.
func (a age) span(length time.Duration, whole int) float64 {
	return (time.Duration(whole)*length + time.Duration(a)%length).Seconds()
}

// counts is Traffic before it is divided by time. It uses float32 to halve its size.
type counts struct {
	reads, writes, adds, absorbed, readBytes, writeBytes, summed, conflicts float32
}

func (c *counts) add(d *counts) {
	c.reads += d.reads
	c.writes += d.writes
	c.adds += d.adds
	c.absorbed += d.absorbed
	c.readBytes += d.readBytes
	c.writeBytes += d.writeBytes
	c.summed += d.summed
	c.conflicts += d.conflicts
}

func (c *counts) over(seconds float64) Traffic {
	return Traffic{
		float64(c.reads), float64(c.writes), float64(c.adds), float64(c.absorbed),
		float64(c.readBytes), float64(c.writeBytes), float64(c.summed), float64(c.conflicts),
	}.times(1 / seconds)
}

// window is a ring of slots. Expired slots are cleared only when the window is next written.
type window struct {
	slots  []counts // nil in a window that is not kept
	newest int64
}

func newWindow(whole int) window { return window{slots: make([]counts, whole+1)} }

func (w *window) add(slot int64, c *counts) {
	size := int64(len(w.slots))
	if size == 0 {
		return
	}
	for s := max(w.newest+1, slot-size+1); s <= slot; s++ {
		w.slots[s%size] = counts{}
	}
	w.newest = slot
	w.slots[slot%size].add(c)
}

func (w *window) rate(now age, length time.Duration, whole int) Traffic {
	var sum counts
	if size := int64(len(w.slots)); size > 0 {
		for s := max(0, now.slot(length)-int64(whole)); s <= w.newest; s++ {
			sum.add(&w.slots[s%size])
		}
	}
	return sum.over(now.span(length, whole))
}

// history is the traffic of one key, partition, tenant or caller in both windows.
type history struct{ short, long window }

func newHistory(keepLong bool) history {
	h := history{short: newWindow(shortSlots)}
	if keepLong {
		h.long = newWindow(longSlots)
	}
	return h
}

func (h *history) add(now age, c *counts) {
	h.short.add(now.slot(shortSlot), c)
	h.long.add(now.slot(longSlot), c)
}

func (h *history) reset() {
	clear(h.short.slots)
	clear(h.long.slots)
}

func (h *history) recent(now age) Traffic { return h.short.rate(now, shortSlot, shortSlots) }
func (h *history) lately(now age) Traffic { return h.long.rate(now, longSlot, latelySlots) }
func (h *history) steady(now age) Traffic { return h.long.rate(now, longSlot, longSlots) }
