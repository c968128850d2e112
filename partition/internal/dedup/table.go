// Package dedup deduplicates writes. Its table is a partition's memory of recent writes, which is what
// makes a retry safe. The table is replicated state: the same entries give the same table. The package
// does no I/O.
//
// A writer numbers its writes, and reports the lowest number that it still waits for. The table keeps
// the outcomes from that number on. Each write also has a stamp, which is a time. When the table drops
// a writer altogether, it remembers the newest stamp that it dropped, and from then on cannot tell
// whether a write that old was applied.
package dedup

import (
	"cmp"
	"slices"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// life is how long a silent writer is remembered.
const life = 10 * time.Minute

type (
	// Writer is the random id of whoever numbers a write.
	Writer uint64
	// Sequence is the number that a writer gave to a write.
	Sequence uint64
)

// Write identifies one write, across all attempts at it.
type Write struct {
	Writer     Writer
	Sequence   Sequence
	LowestOpen Sequence
	Stamp      storage.Timestamp
}

// Outcome is what a write gave.
type Outcome struct {
	Code       pb.Code
	Found      bool
	Version    uint64
	Number     int64
	ExpireTime storage.Timestamp
	// Details is a transaction's encoded result, of at most MaxDetailsBytes.
	Details string
}

// MaxDetailsBytes keeps the rows of the table small.
const MaxDetailsBytes = 192

// Verdict is what the table knows of a write.
type Verdict int

const (
	// Fresh means that the write has certainly not been applied.
	Fresh Verdict = iota
	// Repeated means that it has been, with the outcome given.
	Repeated
	// Forgotten means that it may have been, so it must not be now.
	Forgotten
)

type row struct {
	sequence Sequence
	Outcome
}

// weight counts rows with details as several, so that a full table still fits the message of a snapshot.
func weight(rows ...row) int {
	const rowBytes = 32
	sum := len(rows)
	for i := range rows {
		sum += len(rows[i].Details) / rowBytes
	}
	return sum
}

type history struct {
	lowestOpen  Sequence
	newestStamp storage.Timestamp
	rows        []row // in order, none below lowestOpen
	// unsaved holds the rows added since the last page, packed.
	unsaved []byte
}

// Table is used by one goroutine. The zero value is empty.
type Table struct {
	writers map[Writer]*history
	size    int // writers, and the weight of rows
	dropped storage.Timestamp

	pages   uint32
	changed []Writer // those with unsaved rows
	rewrite bool     // something changed that a page of additions cannot express
}

func (h *history) find(sequence Sequence) (int, bool) {
	if n := len(h.rows); n == 0 || h.rows[n-1].sequence < sequence {
		return n, false
	}
	return slices.BinarySearchFunc(h.rows, sequence, func(r row, s Sequence) int { return cmp.Compare(r.sequence, s) })
}

// Check looks a write up.
func (t *Table) Check(w Write) (Verdict, Outcome) {
	if h := t.writers[w.Writer]; h != nil {
		if i, found := h.find(w.Sequence); found {
			return Repeated, h.rows[i].Outcome
		}
		if w.Sequence < h.lowestOpen {
			return Forgotten, Outcome{}
		}
	}
	if w.Stamp <= t.dropped {
		return Forgotten, Outcome{}
	}
	return Fresh, Outcome{}
}

// Dropped returns the stamp at or before which no write is taken.
func (t *Table) Dropped() storage.Timestamp { return t.dropped }

// Add records the outcome of a fresh write. The caller then evicts if the table is Full.
func (t *Table) Add(w Write, outcome Outcome) {
	h := t.advance(w.Writer, w.LowestOpen, w.Stamp)
	r := row{w.Sequence, outcome}
	t.insert(h, r)
	if len(h.unsaved) == 0 {
		t.changed = append(t.changed, w.Writer)
	}
	h.unsaved = r.appendTo(h.unsaved)
}

func (t *Table) advance(writer Writer, lowestOpen Sequence, stamp storage.Timestamp) *history {
	h := t.writers[writer]
	if h == nil {
		if t.writers == nil {
			t.writers = map[Writer]*history{}
		}
		h = new(history)
		t.writers[writer] = h
		t.size++
	}
	h.newestStamp = max(h.newestStamp, stamp)
	if lowestOpen > h.lowestOpen {
		closed, _ := h.find(lowestOpen)
		t.size -= weight(h.rows[:closed]...)
		h.lowestOpen, h.rows = lowestOpen, h.rows[closed:]
	}
	return h
}

func (t *Table) insert(h *history, r row) {
	if i, found := h.find(r.sequence); !found && r.sequence >= h.lowestOpen {
		h.rows = slices.Insert(h.rows, i, r)
		t.size += weight(r)
	}
}

// Age drops the writers that have been silent for too long by now.
func (t *Table) Age(now storage.Timestamp) {
	for writer, h := range t.writers {
		if h.newestStamp.Add(life) < now {
			t.drop(writer)
		}
	}
}

// Rewind follows a clock that has been set back. Otherwise the table would refuse all new stamps,
// either now or once it drops a writer. A retry with a stamp from before the reset is still safe: it
// is refused as too new, and its sender then gives up.
func (t *Table) Rewind(now storage.Timestamp) {
	t.dropped, t.rewrite = min(t.dropped, now), true
	for _, h := range t.writers {
		h.newestStamp = min(h.newestStamp, now)
	}
}

func (t *Table) drop(writer Writer) {
	h := t.writers[writer]
	t.dropped = max(t.dropped, h.newestStamp)
	t.size -= 1 + weight(h.rows...)
	t.rewrite = true
	delete(t.writers, writer)
}
