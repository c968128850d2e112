package watch

import (
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// An event is encoded once, however many watchers it goes to. A response is then its events' bytes, one after
// the other, and a few more fields.

// The field numbers of WatchResponse, WatchEvent and google.protobuf.Timestamp.
const (
	eventsField, cursorField, syncedField, resetField                 = 1, 2, 3, 4
	keyField, valueField, versionField, expireTimeField, deletedField = 1, 2, 3, 4, 5
	secondsField, nanosField                                          = 1, 2
)

// event is a key's state as of a revision.
type event struct {
	address keyspace.Address
	at      keyspace.Revision
	// wire is one element of WatchResponse.events.
	wire []byte
	// A salted counter's sum also depends on when its stripes were read, which was after summedAt.
	salted   bool
	summedAt instant
}

// eventOverheadBytes is what an event takes in memory beside its bytes.
const eventOverheadBytes = 96

func (e *event) bytes() int { return len(e.address) + len(e.wire) + eventOverheadBytes }

// encodeEvent encodes an entry, whose key is an address of the tenant.
func encodeEvent(tenant keyspace.Tenant, entry *pb.Entry, keysOnly bool) []byte {
	key, value := entry.Key[len(tenant)+2:], entry.Value
	var buffer [48]byte
	tail := appendNumber(buffer[:0], versionField, entry.Version)
	if entry.ExpireTime != 0 {
		var stamp [24]byte
		expiry := time.Unix(0, entry.ExpireTime)
		tail = appendBytes(tail, expireTimeField, appendNumber(appendNumber(stamp[:0], secondsField, uint64(expiry.Unix())), nanosField, uint64(expiry.Nanosecond())))
	}
	tail = appendFlag(tail, deletedField, entry.Version == 0)
	size := 1 + protowire.SizeBytes(len(key)) + len(tail)
	if keysOnly {
		value = nil
	} else if len(value) > 0 {
		size += 1 + protowire.SizeBytes(len(value))
	}
	wire := make([]byte, 0, 1+protowire.SizeBytes(size))
	wire = protowire.AppendVarint(protowire.AppendTag(wire, eventsField, protowire.BytesType), uint64(size))
	return append(appendBytes(appendBytes(wire, keyField, key), valueField, value), tail...)
}

func appendNumber(wire []byte, field protowire.Number, number uint64) []byte {
	if number == 0 {
		return wire
	}
	return protowire.AppendVarint(protowire.AppendTag(wire, field, protowire.VarintType), number)
}

func appendFlag(wire []byte, field protowire.Number, set bool) []byte {
	return appendNumber(wire, field, protowire.EncodeBool(set))
}

func appendBytes(wire []byte, field protowire.Number, value []byte) []byte {
	if len(value) == 0 {
		return wire
	}
	return protowire.AppendBytes(protowire.AppendTag(wire, field, protowire.BytesType), value)
}

// Response is a WatchResponse that is ready to be copied into a buffer. It has the methods by which
// the codec knows a message that encodes itself.
type Response struct {
	// events may be shared with other watchers' responses.
	events        []event
	cursor        string
	synced, reset bool
}

// Events returns how many events the response has, and the address of the first.
func (r *Response) Events() (count int, first keyspace.Address) {
	if len(r.events) == 0 {
		return 0, ""
	}
	return len(r.events), r.events[0].address
}

// SizeVT returns the size of the encoded response.
func (r *Response) SizeVT() int {
	const flagBytes = 2
	size := 1 + protowire.SizeBytes(len(r.cursor)) + flagBytes*int(protowire.EncodeBool(r.synced)+protowire.EncodeBool(r.reset))
	for i := range r.events {
		size += len(r.events[i].wire)
	}
	return size
}

// MarshalToSizedBufferVT encodes the response into a buffer of just its size.
func (r *Response) MarshalToSizedBufferVT(buffer []byte) (int, error) {
	wire := buffer[:0]
	for i := range r.events {
		wire = append(wire, r.events[i].wire...)
	}
	wire = protowire.AppendString(protowire.AppendTag(wire, cursorField, protowire.BytesType), r.cursor)
	return len(appendFlag(appendFlag(wire, syncedField, r.synced), resetField, r.reset)), nil
}
