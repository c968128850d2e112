package raftlog

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// fingerprintBytes is how much of an entry goes into its fingerprint. A command begins with the
// nanosecond at which it was proposed, so that much tells apart what two leaders have written.
const fingerprintBytes = 64

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Fingerprint tells apart two log entries that have the same index. It is 0 for an entry that is
// not known. Nodes compare them, so the way it is made is part of the protocol.
type Fingerprint uint32

// FingerprintOf returns the fingerprint of an entry.
func FingerprintOf(term keyspace.Term, data []byte) Fingerprint {
	var head [16]byte
	binary.BigEndian.PutUint64(head[:], uint64(term))
	binary.BigEndian.PutUint64(head[8:], uint64(len(data)))
	return Fingerprint(max(1, crc32.Update(crc32.Checksum(head[:], castagnoli), castagnoli, data[:min(len(data), fingerprintBytes)])))
}

// Differs reports whether two entries are both known, and are not the same.
func (f Fingerprint) Differs(other Fingerprint) bool { return f != 0 && other != 0 && f != other }
