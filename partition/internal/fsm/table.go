package fsm

import (
	"sync"
	"sync/atomic"
)

// A table takes no more rows once it has this many, or this many bytes.
const (
	maxTableRows  = 1 << 16
	maxTableBytes = 32 << 20
)

// tableRow is a pointer to a message that is never changed.
type tableRow interface {
	comparable
	SizeVT() int
}

// table is a copy in memory of some of a replica's rows. The machine sees its own changes at once.
// Other goroutines see them once they are committed and published.
type table[K comparable, R tableRow] struct {
	// mu is held to change published, and by other goroutines to read it.
	mu        sync.RWMutex
	published map[K]R
	inUse     atomic.Bool

	// The rest belongs to the machine. A nil row in pending is a removal. The sizes include pending.
	pending     map[K]R
	rows, bytes int
}

// Any reports whether there are published rows, without taking a lock.
func (t *table[K, R]) Any() bool { return t.inUse.Load() }

// Len returns the number of published rows.
func (t *table[K, R]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.published)
}

// At returns a published row, or nil.
func (t *table[K, R]) At(key K) (row R) {
	if !t.Any() {
		return row
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.published[key]
}

// All yields the published rows, in no order. The machine cannot commit during the loop.
func (t *table[K, R]) All(yield func(K, R) bool) {
	if !t.Any() {
		return
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key, row := range t.published {
		if !yield(key, row) {
			return
		}
	}
}

func (t *table[K, R]) pendingAt(key K) (row R) {
	if t.rows == 0 {
		return row
	}
	if row, changed := t.pending[key]; changed {
		return row
	}
	return t.published[key]
}

// set replaces a row or, given nil, removes it.
func (t *table[K, R]) set(key K, row R) {
	var none R
	if old := t.pendingAt(key); old != none {
		t.rows, t.bytes = t.rows-1, t.bytes-old.SizeVT()
	}
	if row != none {
		t.rows, t.bytes = t.rows+1, t.bytes+row.SizeVT()
	}
	if t.pending == nil {
		t.pending = map[K]R{}
	}
	t.pending[key] = row
}

func (t *table[K, R]) full() bool { return t.rows >= maxTableRows || t.bytes >= maxTableBytes }

func (t *table[K, R]) publish() {
	if len(t.pending) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.published == nil {
		t.published = map[K]R{}
	}
	var none R
	for key, row := range t.pending {
		if row == none {
			delete(t.published, key)
		} else {
			t.published[key] = row
		}
	}
	clear(t.pending)
	if t.inUse.Store(t.rows > 0); t.rows == 0 { // a map never shrinks
		t.published, t.pending = nil, nil
	}
}
