package storage

import "github.com/cockroachdb/pebble/v2"

// Checkpoint holds the records as of one moment, for longer than a View should be held. It takes no
// memory, but the values that have been replaced since stay on disk until it is closed.
type Checkpoint struct {
	store    *Store
	snapshot *pebble.Snapshot
}

// Checkpoint holds on to the present state.
func (s *Store) Checkpoint() *Checkpoint {
	return &Checkpoint{store: s, snapshot: s.data.NewSnapshot()}
}

// View returns the state as of the checkpoint.
func (c *Checkpoint) View() *View { return c.store.viewOf(c.snapshot) }

// Close releases the checkpoint. Its views must be closed.
func (c *Checkpoint) Close() {
	c.store.must(c.snapshot.Close())
	c.store.data.NeedsScrub.Store(true)
}
