package storage

import "github.com/cockroachdb/pebble/v2"

// Checkpoint holds the records as of one moment, for longer than a View should be held. It takes no
// memory, but keeps on disk what has been replaced since.
type Checkpoint struct {
	store    *Store
	snapshot *pebble.Snapshot
}

// Checkpoint holds on to the present state.
func (s *Store) Checkpoint() *Checkpoint {
	return &Checkpoint{store: s, snapshot: s.data.NewSnapshot()}
}

// View returns the state as of the checkpoint.
func (c *Checkpoint) View() *View {
	it, err := c.snapshot.NewIter(nil)
	c.store.must(err)
	return &View{store: c.store, it: it}
}

// Close releases the checkpoint. Its views must be closed.
func (c *Checkpoint) Close() {
	c.store.must(c.snapshot.Close())
	c.store.scrubber.recordsChanged.Store(true)
}
