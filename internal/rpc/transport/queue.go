package transport

import (
	"slices"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	// A frame takes messages, forwarded operations and results until it has this many bytes of each.
	frameBytes = 1 << 20
	// A frame whose raft messages come to largeFrameBytes takes nothing else.
	largeFrameBytes = 4 << 20
	// Once this much of one priority is queued for a peer, further messages are dropped as if the link
	// had lost them.
	maxQueuedBytes = 32 << 20
)

// sized is an item that waits to be sent, with about the bytes that it takes.
type sized[T any] struct {
	item  T
	bytes int
}

// fifo is a queue that knows its size. The zero value is empty.
type fifo[T any] struct {
	items []sized[T]
	bytes int
}

func (q *fifo[T]) push(item T, bytes int) {
	q.items, q.bytes = append(q.items, sized[T]{item, bytes}), q.bytes+bytes
}

// take passes the oldest items to visit until they fill the room, and returns the room that is left.
func (q *fifo[T]) take(roomBytes int, visit func(T)) int {
	n := 0
	for ; n < len(q.items) && roomBytes > 0; n++ {
		visit(q.items[n].item)
		roomBytes, q.bytes = roomBytes-q.items[n].bytes, q.bytes-q.items[n].bytes
	}
	q.items = slices.Delete(q.items, 0, n)
	return roomBytes
}

// messageQueue holds the messages for one peer. Control traffic goes ahead of clients' traffic.
type messageQueue struct{ urgent, ordinary fifo[*peerpb.Message] }

// push reports whether there was room for the message.
func (q *messageQueue) push(m *peerpb.Message) bool {
	into := &q.ordinary
	if m.Urgent {
		into = &q.urgent
	}
	if into.bytes > maxQueuedBytes {
		return false
	}
	if m.Urgent && m.GetAppend() != nil {
		q.promote(m.Partition)
	}
	into.push(m, m.SizeVT())
	return true
}

// promote makes a partition's waiting messages urgent. An append that overtook an earlier one would
// only be refused.
func (q *messageQueue) promote(partition uint64) {
	q.ordinary.items = slices.DeleteFunc(q.ordinary.items, func(s sized[*peerpb.Message]) bool {
		if s.item.Partition != partition {
			return false
		}
		q.urgent.push(s.item, s.bytes)
		q.ordinary.bytes -= s.bytes
		return true
	})
}

// fill moves messages into a frame, and returns their size.
func (q *messageQueue) fill(frame *peerpb.Frame) (bytes int) {
	frame.Messages = make([]*peerpb.Message, 0, len(q.urgent.items)+len(q.ordinary.items))
	add := func(m *peerpb.Message) { frame.Messages = append(frame.Messages, m) }
	return frameBytes - q.ordinary.take(q.urgent.take(frameBytes, add), add)
}

func (q *messageQueue) empty() bool { return len(q.urgent.items)+len(q.ordinary.items) == 0 }
