package storage

import (
	"encoding/binary"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

// These are the first bytes of the keys of the data instance. All of this is disk format.
//
// The first five are ordered by address, so a partition is one range of each and
// a split moves nothing. They must sort before the others, since the files of
// one snapshot may not overlap.
const (
	recordPrefix    = 'd' // address → record
	expiryPrefix    = 'e' // address → when its record was last due to expire
	requestPrefix   = 'f' // escaped address, request id → Remembered
	intentPrefix    = 'g' // address → Intent
	decisionPrefix  = 'h' // escaped address, attempt id → Decision
	localPrefix     = 'n' // name → one of the node's own records
	replicaPrefix   = 'p' // partition → StoredReplica
	dedupPrefix     = 'r' // partition, page → DedupPage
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

// escapedBound escapes the zero bytes of an address, so that a terminator can
// follow it without upsetting the order.
func escapedBound(prefix byte, a keyspace.Address) []byte {
	return append([]byte{prefix}, strings.ReplaceAll(string(a), "\x00", "\x00\xff")...)
}

func escapedSpan(prefix byte, r keyspace.Range) span {
	return span{escapedBound(prefix, r.Start), escapedBound(prefix, r.End)}
}

const terminator = "\x00\x01"

func requestKey(r Request) []byte {
	return append(append(escapedBound(requestPrefix, r.Address), terminator...), r.ID...)
}

func parseRequestKey(key []byte) Request {
	escaped, id, _ := strings.Cut(string(key[1:]), terminator)
	return Request{Address: keyspace.Address(strings.ReplaceAll(escaped, "\x00\xff", "\x00")), ID: id}
}

func decisionKey(a *peerpb.Attempt) []byte {
	return binary.BigEndian.AppendUint64(append(escapedBound(decisionPrefix, keyspace.Address(a.GetDecider())), terminator...), a.GetId())
}

// keySpans returns, in order, the spans that hold the keys of a range and what is kept about them.
func keySpans(r keyspace.Range) []span {
	return []span{addressSpan(recordPrefix, r), addressSpan(expiryPrefix, r), escapedSpan(requestPrefix, r)}
}

// rangeSpans returns, in order, every span that holds data of the range.
func rangeSpans(r keyspace.Range) []span {
	return append(keySpans(r), addressSpan(intentPrefix, r), escapedSpan(decisionPrefix, r))
}

func localKey(name string) []byte { return append([]byte{localPrefix}, name...) }

func dedupKey(id keyspace.PartitionID, page uint32) []byte {
	return binary.BigEndian.AppendUint32(engine.PartitionKey(dedupPrefix, id), page)
}
