package syncx

import (
	"maps"
	"sync"
	"sync/atomic"
)

// ReadMostly is a copy-on-write map: a read takes no lock, and a change copies the whole map.
// The zero value is an empty map.
type ReadMostly[K comparable, V any] struct {
	mu      sync.Mutex // orders changes
	current atomic.Pointer[map[K]V]
}

// Load returns the map as it is now. The caller must not change it.
func (m *ReadMostly[K, V]) Load() map[K]V {
	if current := m.current.Load(); current != nil {
		return *current
	}
	return nil
}

// Change calls edit with a copy of the map, which then replaces it.
func (m *ReadMostly[K, V]) Change(edit func(map[K]V)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := map[K]V{}
	maps.Copy(next, m.Load())
	edit(next)
	m.current.Store(&next)
}
