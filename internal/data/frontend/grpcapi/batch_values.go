package grpcapi

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/ingress"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A batch begins with firstGets gets, and the others wait until one of those has shown how
	// large the values are. They wait only sampleTimeout, since its partition may be down.
	firstGets     = 16
	sampleTimeout = 100 * time.Millisecond
	// Once a value of largeValueBytes has been read, a batch makes largeGets gets at a time.
	largeValueBytes = 64 << 10
	largeGets       = 8
	// Once a batch has read maxDroppedBytes that it could not return, it reads no more.
	maxDroppedBytes = 8 << 20
)

var (
	errReplyFull = rpc.Invalid("this value would take the reply past the limit of %d bytes (3 MiB); read it in another call", operation.MaxMessageBytes)
	errNotRead   = rpc.Invalid("this key was not read, because the batch's values are far past the limit of %d bytes (3 MiB) for a reply; read it in another call", operation.MaxMessageBytes)
	errNoRoom    = errorOf(noRoom)
)

// batchValues keeps the values that a batch reads within one reply, and keeps the batch from
// reading many that it cannot return. It is safe for concurrent use.
type batchValues struct {
	replies   ingress.Replies
	roomBytes int64

	begun atomic.Int32
	// sampled is closed by endSample, which the timer also calls.
	sampled   chan struct{}
	endSample func()
	timer     *time.Timer
	large     atomic.Bool
	// largeSlots has an entry for each get that began after large was set and is under way.
	largeSlots chan struct{}

	mu                      sync.Mutex
	keptBytes, droppedBytes int64
	// stopped is why no more is read, once that is so.
	stopped atomic.Pointer[error]
}

func newBatchValues(replies ingress.Replies, roomBytes int64) *batchValues {
	v := &batchValues{replies: replies, roomBytes: roomBytes, sampled: make(chan struct{}), largeSlots: make(chan struct{}, largeGets)}
	v.endSample = sync.OnceFunc(func() { close(v.sampled) })
	v.timer = time.AfterFunc(sampleTimeout, v.endSample)
	return v
}

// read makes a get when its turn comes, and fails it if its value cannot be returned.
func (v *batchValues) read(get func() (*pb.GetResponse, error)) (*pb.GetResponse, error) {
	if v.begun.Add(1) > firstGets {
		<-v.sampled
	}
	if v.large.Load() {
		v.largeSlots <- struct{}{}
		defer func() { <-v.largeSlots }()
	}
	if why := v.stopped.Load(); why != nil {
		return nil, *why
	}
	defer v.endSample()
	response, err := get()
	if bytes := int64(len(response.GetValue())); bytes > 0 {
		err = v.keep(bytes)
	}
	return response, err
}

func (v *batchValues) keep(bytes int64) error {
	if bytes >= largeValueBytes {
		v.large.Store(true)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	fits := v.keptBytes+bytes <= v.roomBytes
	if fits && v.replies.TryHold(bytes) {
		v.keptBytes += bytes
		return nil
	}
	dropped, unread := errReplyFull, &errNotRead
	if fits {
		dropped, unread = errNoRoom, &errNoRoom
	}
	if v.droppedBytes += bytes; v.droppedBytes >= maxDroppedBytes {
		v.stopped.Store(unread)
	}
	return dropped
}

// close is called once all gets have returned. From then on the reply is counted as a whole.
func (v *batchValues) close() {
	v.timer.Stop()
	v.replies.Release(v.keptBytes)
}
