package storage

import (
	"bytes"
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// Checkpoint holds the records as of one moment, for longer than a View should be held. It takes no
// memory, but the values that have been replaced since stay on disk until it is closed.
type Checkpoint struct {
	store    *Store
	snapshot *pebble.Snapshot
	key      []byte // a buffer for Get
}

// Checkpoint holds on to the present state.
func (s *Store) Checkpoint() *Checkpoint {
	return &Checkpoint{store: s, snapshot: s.data.NewSnapshot()}
}

// View returns the state as of the checkpoint.
func (c *Checkpoint) View() *View { return c.store.viewOf(c.snapshot) }

// Get returns the record at an address, expired or not, and leaves the cache alone. Only one goroutine may
// call it. For a record that was written lately, it is much quicker than a View.
func (c *Checkpoint) Get(address []byte) (Record, bool) {
	c.key = append(append(c.key[:0], recordPrefix), address...)
	stored, closer, err := c.snapshot.Get(c.key)
	if errors.Is(err, pebble.ErrNotFound) {
		return Record{}, false
	}
	c.store.must(err)
	stored = bytes.Clone(stored)
	c.store.must(closer.Close())
	return c.store.recordIn(stored)
}

// Close releases the checkpoint. Its views must be closed.
func (c *Checkpoint) Close() {
	c.store.must(c.snapshot.Close())
	c.store.data.NeedsScrub.Store(true)
}
