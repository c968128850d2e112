package feed

import (
	"encoding/binary"
	"math/bits"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	chunkBytes = 32 << 10
	// maxHeaderBytes is the most that a group takes beside its addresses.
	maxHeaderBytes = 3 * binary.MaxVarintLen64
)

// chunk is a run of groups. A group is an epoch, an index and a length, followed by that many bytes of
// addresses, each after its own length. All numbers are varints. Bytes that have been added never change,
// so they can be read without a lock.
type chunk struct {
	data []byte
	// within is the range whose floors rise to last when the chunk is dropped.
	within keyspace.Range
	last   keyspace.Revision
	begun  time.Time
}

// id is the same for the chunks of several feeds that share their data.
func (c *chunk) id() *byte { return &c.data[0] }

// add makes a group of as many addresses as fit, and returns the rest.
func (c *chunk) add(at keyspace.Revision, addresses []keyspace.Address) (rest []keyspace.Address) {
	count, size := 0, 0
	for _, a := range addresses {
		next := size + (bits.Len(uint(len(a))|1)+6)/7 + len(a)
		if len(c.data)+maxHeaderBytes+next > chunkBytes && len(c.data)+count > 0 {
			break
		}
		count, size = count+1, next
	}
	if count == 0 {
		return addresses
	}
	data := binary.AppendUvarint(binary.AppendUvarint(c.data, uint64(at.Epoch)), uint64(at.Index))
	data = binary.AppendUvarint(data, uint64(size))
	for _, a := range addresses[:count] {
		data = append(binary.AppendUvarint(data, uint64(len(a))), a...)
	}
	c.data, c.last = data, at
	return addresses[count:]
}

// nextGroup splits the first group off some data. It reports false if the data is malformed.
func nextGroup(data []byte) (at keyspace.Revision, addresses, rest []byte, ok bool) {
	epoch, n := binary.Uvarint(data)
	index, m := binary.Uvarint(data[max(n, 0):])
	if n <= 0 || m <= 0 {
		return at, nil, nil, false
	}
	addresses, rest, ok = nextField(data[n+m:])
	return keyspace.Revision{Epoch: keyspace.Epoch(epoch), Index: keyspace.Index(index)}, addresses, rest, ok
}

// nextField splits a length, and that many bytes, off some data.
func nextField(data []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, false
	}
	return data[n : n+int(size)], data[n+int(size):], true
}

// lastRevision returns the latest revision in some data, or false if it is empty or malformed.
func lastRevision(data []byte) (last keyspace.Revision, ok bool) {
	for len(data) > 0 {
		var addresses []byte
		if last, addresses, data, ok = nextGroup(data); !ok {
			return last, false
		}
		for len(addresses) > 0 {
			if _, addresses, ok = nextField(addresses); !ok {
				return last, false
			}
		}
	}
	return last, ok
}
