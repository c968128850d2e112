package route

import (
	"math/rand/v2"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// writer numbers a router's writes, and knows the lowest that is still open.
type writer struct {
	id uint64

	mu     sync.Mutex
	lowest uint64
	// finished has an entry for each number from lowest on that has been given out.
	// The first is false.
	finished []bool
}

func newWriter() writer { return writer{id: rand.Uint64() | 1, lowest: 1} }

func (w *writer) begin(op *peerpb.Op) {
	w.mu.Lock()
	defer w.mu.Unlock()
	op.Writer, op.OpenBehind = w.id, uint64(len(w.finished))
	op.Sequence = w.lowest + op.OpenBehind
	w.finished = append(w.finished, false)
}

// finish says that a write will not be sent again.
func (w *writer) finish(sequence uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finished[sequence-w.lowest] = true
	for len(w.finished) > 0 && w.finished[0] {
		w.lowest, w.finished = w.lowest+1, w.finished[1:]
	}
}
