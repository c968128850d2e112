package storage

import "github.com/cockroachdb/pebble/v2"

// Pin is the records as of one moment, for longer than a view should be held. It takes
// no memory, but keeps on disk what has been replaced since.
type Pin struct {
	store    *Store
	snapshot *pebble.Snapshot
}

// Pin pins the present state.
func (s *Store) Pin() *Pin { return &Pin{store: s, snapshot: s.data.NewSnapshot()} }

// View returns the state as it was pinned.
func (p *Pin) View() *View {
	it, err := p.snapshot.NewIter(nil)
	p.store.must(err)
	return &View{store: p.store, it: it}
}

// Close releases the pin. Its views must be closed.
func (p *Pin) Close() {
	p.store.must(p.snapshot.Close())
	p.store.scrubber.recordsChanged.Store(true)
}
