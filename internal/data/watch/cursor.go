package watch

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// A cursor is, in base64: a format byte, a hash of the cluster's id and incarnation, a checksum of the watch's keys, the
// pieces, and a checksum of all that. A piece is a lane, its start, its end, an epoch and an index. A bound
// is a byte that says what it is and, if it is a key, that key.

const (
	cursorFormat = 1
	// The header ends with the checksum of the keys.
	cursorHeaderBytes = 1 + 8 + crc32.Size
	// maxCursorBytes keeps a response within the limit on messages. A watch whose cursor would be longer
	// gets one that resets.
	maxCursorBytes = 512 << 10
)

const (
	boundOfWatch byte = iota
	boundOfPrevious
	boundIsKey
)

var (
	errDamagedCursor = errors.New("cursor is damaged, or is not from a watch")
	errForeignCursor = errors.New("cursor is from a watch of another tenant or of other keys")
)

// clusterMark stands for one incarnation of a cluster in a cursor. None has the mark 0.
type clusterMark uint64

func markOf(cluster keyspace.ClusterID, incarnation keyspace.Incarnation) clusterMark {
	hash := fnv.New64a()
	hash.Write(binary.BigEndian.AppendUint64([]byte(cluster), uint64(incarnation)))
	return clusterMark(hash.Sum64() | 1)
}

// cursor says how far a watch has shown each of its ranges. One that has no revision is yet to be listed.
type cursor struct {
	cluster clusterMark
	at      keyspace.Revisions
}

// cursorWriter writes the cursors of one watch.
type cursorWriter struct {
	keys   Keys
	header []byte
}

func newCursorWriter(cluster clusterMark, k Keys) cursorWriter {
	header := binary.BigEndian.AppendUint64([]byte{cursorFormat}, uint64(cluster))
	return cursorWriter{k, binary.BigEndian.AppendUint32(header, k.checksum())}
}

func (k Keys) checksum() uint32 {
	return crc32.ChecksumIEEE(fmt.Appendf(nil, "%s %x %x", k.Tenant, k.Start, k.End))
}

func (w cursorWriter) write(at keyspace.Revisions) string {
	data := append(make([]byte, 0, len(w.header)+16*len(at)+crc32.Size), w.header...)
	var previous keyspace.Address
	for _, piece := range at {
		lane := piece.Start.Lane()
		whole := w.keys.inLane(lane)
		data = w.appendBound(append(data, byte(lane)), piece.Start, whole.Start, previous)
		data = w.appendBound(data, piece.End, whole.End, "")
		data = binary.AppendUvarint(binary.AppendUvarint(data, uint64(piece.Value.Epoch)), uint64(piece.Value.Index))
		previous = piece.End
	}
	if len(data) > maxCursorBytes {
		return newCursorWriter(0, w.keys).write(nil)
	}
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func (w cursorWriter) appendBound(data []byte, bound, ofWatch, ofPrevious keyspace.Address) []byte {
	switch bound {
	case ofWatch:
		return append(data, boundOfWatch)
	case ofPrevious:
		return append(data, boundOfPrevious)
	}
	// A piece runs on into the next lanes if the watch is of a whole tenant, so the bound has its own lane.
	return protowire.AppendString(append(data, boundIsKey), string(bound[min(len(w.keys.Tenant)+1, len(bound)):]))
}

func parseCursor(k Keys, text string) (*cursor, error) {
	data, err := base64.RawURLEncoding.Strict().DecodeString(text)
	end := len(data) - crc32.Size
	if err != nil || end < cursorHeaderBytes || data[0] != cursorFormat || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return nil, errDamagedCursor
	}
	if binary.BigEndian.Uint32(data[cursorHeaderBytes-crc32.Size:]) != k.checksum() {
		return nil, errForeignCursor
	}
	c := &cursor{cluster: clusterMark(binary.BigEndian.Uint64(data[1:]))}
	var previous keyspace.Address
	for r := (cursorReader{keys: k, data: data[cursorHeaderBytes:end]}); len(r.data) > 0; {
		whole := k.inLane(keyspace.Lane(r.byte()))
		piece := keyspace.Piece[keyspace.Revision]{Range: keyspace.Range{Start: r.bound(whole.Start, previous), End: r.bound(whole.End, "")}}
		piece.Value = keyspace.Revision{Epoch: keyspace.Epoch(r.number()), Index: keyspace.Index(r.number())}
		if r.failed || piece.Empty() || piece.Start < previous || piece.End > keyspace.HomesOf(k.Tenant).End {
			return nil, errDamagedCursor
		}
		c.at, previous = append(c.at, piece), piece.End
	}
	return c, nil
}

// cursorReader reads the fields of pieces. Once it has failed, what it returns means nothing.
type cursorReader struct {
	keys   Keys
	data   []byte
	failed bool
}

func (r *cursorReader) skip(n int) {
	if r.failed = r.failed || n <= 0; !r.failed {
		r.data = r.data[n:]
	}
}

func (r *cursorReader) byte() (b byte) {
	if len(r.data) > 0 {
		b = r.data[0]
	}
	r.skip(min(len(r.data), 1))
	return b
}

func (r *cursorReader) number() uint64 {
	number, n := binary.Uvarint(r.data)
	r.skip(n)
	return number
}

func (r *cursorReader) bound(ofWatch, ofPrevious keyspace.Address) keyspace.Address {
	switch r.byte() {
	case boundOfWatch:
		return ofWatch
	case boundOfPrevious:
		r.failed = r.failed || ofPrevious == ""
		return ofPrevious
	}
	laneAndKey, n := protowire.ConsumeString(r.data)
	r.skip(n)
	return keyspace.Address(string(r.keys.Tenant) + "\x00" + laneAndKey)
}
