package ingress

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// elementBytes is about what an element of a request takes once it is decoded.
const elementBytes = 128

var (
	errTooManyCalls  = rpc.Busy("too many calls are open on this node or this connection")
	errNoRequestRoom = rpc.Busy("too many bytes of requests are in flight on this node or this connection")
	errNoReplyRoom   = rpc.Busy("too many replies are waiting to be read")
	errNotOneRequest = status.Error(codes.Internal, "this method takes exactly one request")
	errCompressed    = status.Error(codes.Unimplemented, "requests may not be compressed")
)

// body is the part of gRPC's transport stream that reads messages. RecvMsg would buffer a whole
// message before anyone learnt its size, so a call's requests are read from here instead.
// gRPC does not document these two methods, and every test of a call depends on them.
type body interface {
	ReadMessageHeader(header []byte) error
	Read(bytes int) (mem.BufferSlice, error)
}

// reader reads the requests of one call.
type reader struct {
	method  *method
	account *account
	// resource is what the requests count against.
	resource resource
	ahead    *readAhead
	body     body
	// header is a byte that says whether the message is compressed, and then its size.
	header [5]byte
}

func newReader(ctx context.Context, m *method) reader {
	c := connectionOf(ctx)
	r := reader{method: m, account: c.accounts[m.class], resource: requestBytes, ahead: c.ahead, body: grpc.ServerTransportStreamFromContext(ctx).(body)}
	if m.manyRequests {
		r.resource = streamedBytes
	}
	return r
}

// only reads the request of a call that has just one. Like next, it returns the bytes to give back.
func (r *reader) only(request any) (heldBytes int64, err error) {
	r.account.owe(callBytes)
	defer r.account.settle(callBytes)
	if heldBytes, err = r.next(request); errors.Is(err, io.EOF) {
		return heldBytes, errNotOneRequest
	} else if err != nil {
		return heldBytes, err
	}
	// Whatever followed would be buffered unseen while the handler runs.
	if err = r.body.ReadMessageHeader(r.header[:]); errors.Is(err, io.EOF) {
		return heldBytes, nil
	} else if err != nil {
		return heldBytes, err
	}
	return heldBytes, errNotOneRequest
}

// next reads and decodes a request. Even with an error it returns the request bytes that it took,
// which must be given back.
//
// It never waits for room, because gRPC would go on buffering what the caller sends meanwhile.
func (r *reader) next(request any) (heldBytes int64, err error) {
	if err := r.body.ReadMessageHeader(r.header[:]); err != nil {
		return 0, err
	}
	size := int64(binary.BigEndian.Uint32(r.header[1:]))
	switch {
	case r.header[0] != 0:
		return 0, errCompressed
	case size > int64(r.method.maxBytes):
		return 0, r.tooLarge(size)
	case r.account.overdrawn():
		return 0, errNoReplyRoom
	case !r.account.take(r.resource, size):
		return 0, errNoRequestRoom
	}
	heldBytes = size
	r.account.owe(size)
	data, err := r.body.Read(int(size))
	r.account.settle(size)
	r.ahead.consumed(size)
	if errors.Is(err, io.EOF) {
		return heldBytes, io.ErrUnexpectedEOF
	} else if err != nil {
		return heldBytes, err
	}
	defer data.Free()

	err = rpc.DecodeChecked(data, request, func(encoded []byte) error {
		elements, err := r.method.counter.check(encoded)
		if err != nil || elements == 0 {
			return err
		}
		// The cap lets the largest request in beside others.
		decodedBytes := min(int64(elements)*elementBytes, r.account.budget.meters[r.resource].limit/2)
		if !r.account.take(r.resource, decodedBytes) {
			return errNoRequestRoom
		}
		heldBytes += decodedBytes
		return nil
	})
	if _, isStatus := status.FromError(err); !isStatus {
		err = rpc.Invalid("%v", err)
	}
	return heldBytes, err
}

// tooLarge names the limit that a request passes. For a put that is nearly always the one on
// values, and the start of the request says how long its value is.
func (r *reader) tooLarge(size int64) error {
	if r.method.name == pb.KV_Put_FullMethodName {
		if start, err := r.body.Read(2 * operation.MaxKeyBytes); err == nil {
			defer start.Free()
			if err := operation.CheckValueSize(declaredValueBytes(start.Materialize())); err != nil {
				return rpc.Invalid("%v", err)
			}
		}
	}
	return rpc.Invalid("request is %d bytes; the limit is %d (%s)", size, r.method.maxBytes, humanize.IBytesN(uint64(r.method.maxBytes), 1))
}

// declaredValueBytes returns the length of the value that begins within the start of an encoded
// PutRequest, or 0 if none does.
func declaredValueBytes(start []byte) uint64 {
	const valueField = 3
	for {
		number, wireType, n := protowire.ConsumeTag(start)
		if n > 0 && number == valueField && wireType == protowire.BytesType {
			length, _ := protowire.ConsumeVarint(start[n:])
			return length
		}
		if _, _, n = protowire.ConsumeField(start); n < 0 {
			return 0
		}
		start = start[n:]
	}
}
