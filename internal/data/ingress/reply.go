package ingress

import (
	"context"
	"runtime"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// gRPC queues an encoded reply and returns, however long the caller takes to read it. The only
// sign that the reply has left is that gRPC puts its buffer back in the pool. So replies are
// encoded here, into buffers whose pool gives their bytes back to the account.

const kib = 1 << 10

var (
	// The least size is one that gRPC pools, and also stands for the stream that a reply keeps open.
	bufferSizes = []int{2 * kib, 4 * kib, 8 * kib, 16 * kib, 32 * kib, 64 * kib, 128 * kib, 256 * kib, 512 * kib, 800 * kib, 1100 * kib, 1500 * kib, 2100 * kib, 3072 * kib}
	buffers     = mem.NewTieredBufferPool(bufferSizes...)
)

// bufferBytes returns the capacity of the buffer for a reply.
func bufferBytes(size int) int64 {
	if i, _ := slices.BinarySearch(bufferSizes, size); i < len(bufferSizes) {
		return int64(bufferSizes[i])
	}
	return int64(size)
}

// replyPool is an account as a mem.BufferPool. A buffer's bytes are taken before Get, and Put
// gives them back.
type replyPool struct{ *account }

func (p replyPool) Get(size int) *[]byte {
	p.owe(bufferBytes(size))
	if size > bufferSizes[len(bufferSizes)-1] {
		return new(make([]byte, size))
	}
	buffer := buffers.Get(max(size, bufferSizes[0]))
	*buffer = (*buffer)[:size]
	return buffer
}

func (p replyPool) Put(buffer *[]byte) {
	bytes := bufferBytes(cap(*buffer))
	p.settle(bytes)
	p.give(replyBytes, bytes)
	if cap(*buffer) <= bufferSizes[len(bufferSizes)-1] {
		buffers.Put(buffer)
	}
}

// lease is the pool of one reply. If a call is cancelled just as its reply is queued, gRPC drops
// the buffer without putting it back. The garbage collector then does that.
type lease struct {
	pool    mem.BufferPool
	cleanup runtime.Cleanup
}

func (l *lease) Get(size int) *[]byte {
	buffer := l.pool.Get(size)
	l.cleanup = runtime.AddCleanup(l, l.pool.Put, buffer)
	return buffer
}

func (l *lease) Put(buffer *[]byte) {
	l.cleanup.Stop()
	l.pool.Put(buffer)
	runtime.KeepAlive(l) // or the cleanup could be queued before it is stopped
}

// encode encodes a reply of a known size, for which bufferBytes have been taken.
func encode(pool mem.BufferPool, reply any, size int) (rpc.Encoded, error) {
	encoded, err := rpc.Encode(reply, size, &lease{pool: pool})
	if err != nil {
		return encoded, status.Errorf(codes.Internal, "the reply could not be encoded: %v", err)
	}
	return encoded, nil
}

// forceReply encodes a reply whether or not there is room, since its call may have changed something.
func forceReply(a *account, pool mem.BufferPool, reply any) (rpc.Encoded, error) {
	size := rpc.Size(reply)
	a.force(replyBytes, bufferBytes(size))
	return encode(pool, reply, size)
}

// Replies lets a handler count the results that it gathers before they become a reply.
type Replies struct{ account *account }

// RepliesOf takes the context of a call to a Server.
func RepliesOf(ctx context.Context) Replies {
	name, _ := grpc.Method(ctx)
	return Replies{connectionOf(ctx).accounts[classOf(name)]}
}

// TryHold reports whether there is room for some bytes, which must then be released.
func (r Replies) TryHold(bytes int64) bool { return r.account.take(replyBytes, bytes) }

// Hold counts bytes that have to be kept even if there is no room.
func (r Replies) Hold(bytes int64) { r.account.force(replyBytes, bytes) }

// Release gives back bytes that were held.
func (r Replies) Release(bytes int64) { r.account.give(replyBytes, bytes) }
