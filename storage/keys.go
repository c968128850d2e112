package storage

import (
	"encoding/binary"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

// These are the first bytes of the keys of the data instance. All of this is disk format.
//
// The first three are ordered by address, so a partition is one range of each and
// a split moves nothing. They must sort before the others, since the files of
// one snapshot may not overlap.
const (
	recordPrefix    = 'd' // address → record
	expiryPrefix    = 'e' // address → when its record was last due to expire
	requestPrefix   = 'f' // escaped address, request id → Remembered
	localPrefix     = 'n' // name → one of the node's own records
	replicaPrefix   = 'p' // partition → StoredReplica
	retryPrefix     = 'r' // partition, page → DedupPage
	tombstonePrefix = 't' // partition → the highest replica id that is gone
)

// span is the keys from one up to, but not including, another.
type span struct{ from, to []byte }

func prefixSpan(prefix []byte) span { return span{prefix, keyspace.PrefixEnd(prefix)} }

func addressKey(prefix byte, a keyspace.Address) []byte {
	return append(append(make([]byte, 0, 1+len(a)), prefix), a...)
}

func addressSpan(prefix byte, r keyspace.Range) span {
	return span{addressKey(prefix, r.Start), addressKey(prefix, r.End)}
}

// requestBound escapes the zero bytes of an address, so that a terminator can
// follow it without upsetting the order.
func requestBound(a keyspace.Address) []byte {
	return append([]byte{requestPrefix}, strings.ReplaceAll(string(a), "\x00", "\x00\xff")...)
}

const requestTerminator = "\x00\x01"

func requestKey(r Request) []byte {
	return append(append(requestBound(r.Address), requestTerminator...), r.ID...)
}

func parseRequestKey(key []byte) Request {
	escaped, id, _ := strings.Cut(string(key[1:]), requestTerminator)
	return Request{Address: keyspace.Address(strings.ReplaceAll(escaped, "\x00\xff", "\x00")), ID: id}
}

// rangeSpans returns, in order, every span that holds data of the range.
func rangeSpans(r keyspace.Range) []span {
	return []span{addressSpan(recordPrefix, r), addressSpan(expiryPrefix, r), {requestBound(r.Start), requestBound(r.End)}}
}

func localKey(name string) []byte { return append([]byte{localPrefix}, name...) }

func retryKey(id keyspace.PartitionID, page uint32) []byte {
	return binary.BigEndian.AppendUint32(engine.PartitionKey(retryPrefix, id), page)
}
