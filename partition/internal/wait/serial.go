package wait

import (
	"slices"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// Serial runs work in the order in which it was given, one piece at a time. It has a goroutine only
// while it has work. The zero value is ready for use.
type Serial struct {
	mu      sync.Mutex
	waiting []func()
	running bool
}

// Run queues some work, to be done as one of tasks. It reports false if limit pieces are waiting already.
func (s *Serial) Run(tasks *syncx.Tasks, limit int, work func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) >= limit {
		return false
	}
	s.waiting = append(s.waiting, work)
	s.running = s.running || tasks.Spawn(s.drain)
	return true
}

func (s *Serial) drain() {
	for work := s.next(); work != nil; work = s.next() {
		work()
	}
}

func (s *Serial) next() (work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running = len(s.waiting) > 0; s.running {
		work = s.waiting[0]
		s.waiting = slices.Delete(s.waiting, 0, 1)
	}
	return work
}
