package archive

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"hash/crc32"
	"sort"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// An incremental backup compares groups of neighbouring records, because a digest for each small
// record would take more room than the compressed record does. Whether a record ends its group
// depends on that record alone. So a write changes one group, or joins or parts two, and partitions
// play no part. These rules belong to the file format: a change to them is safe, but makes every
// group of an older base seem changed.

const (
	// groupBytes is about the mean size of a group. A record of that size always ends one.
	groupBytes      = 256
	maxGroupRecords = 1024
)

// position is a key's lane, as one byte, followed by the key. Nodes send a tenant's records in this
// order, which no split, merge or salt alters. Bucketing moves no key, since only an empty gap
// becomes a span.
type position string

// endOfTenant comes after every key's position, and the empty position before.
const endOfTenant position = "\xff"

func positionOf(tenant *pb.BackupTenant, key []byte) position {
	spans, lane := tenant.GetSpans(), keyspace.Lane(0)
	i := sort.Search(len(spans), func(i int) bool { return len(spans[i].GetEnd()) == 0 || string(key) < string(spans[i].GetEnd()) })
	if i < len(spans) && string(spans[i].GetStart()) <= string(key) && spans[i].GetLanes() > 0 {
		lane = (&keyspace.Span{Lanes: int(spans[i].GetLanes()), ShardBy: string(spans[i].GetShardBy())}).Lane(key)
	}
	return position([]byte{byte(lane)}) + position(key)
}

// group is all of a tenant's records at the positions (after, through]. The digest covers those bounds,
// so two groups with the same digest also lack the same keys.
type group struct {
	after, through position
	records        []*pb.BackupRecord
	digest         uint64
}

// grouper divides one tenant's records into groups.
type grouper struct {
	tenant *pb.BackupTenant
	salt   []byte
	open   group
	sum    recordSum
}

func newGrouper(tenant *pb.BackupTenant, salt []byte) *grouper {
	return &grouper{tenant: tenant, salt: salt, sum: newRecordSum()}
}

// add reports whether the record is the last of its group.
func (g *grouper) add(record *pb.BackupRecord) (last bool, err error) {
	at := positionOf(g.tenant, record.GetKey())
	if at <= g.open.through {
		return false, fmt.Errorf("the records of tenant %s are out of order", g.tenant.GetName())
	}
	g.open.through, g.open.records = at, append(g.open.records, record)
	g.sum.addBytes([]byte(at[:1]))
	g.sum.addRecord(record)
	// Lanes are chosen by the checksum's remainder, so this takes its high bits.
	draw := uint64(crc32.ChecksumIEEE(record.GetKey())) * groupBytes >> 32
	return draw < uint64(len(record.GetKey())+len(record.GetValue())) || len(g.open.records) == maxGroupRecords, nil
}

// end returns the group that ends with the latest record.
func (g *grouper) end() group {
	ended := g.open
	g.sum.addBytes([]byte(ended.after))
	g.sum.addBytes([]byte(ended.through))
	g.sum.addBytes(g.salt)
	ended.digest = binary.BigEndian.Uint64(g.sum.Sum(nil))
	g.sum.Reset()
	g.open = group{after: ended.through, through: ended.through}
	return ended
}

// finish returns the tenant's last group, which may have no records.
func (g *grouper) finish() group {
	g.open.through = endOfTenant
	return g.end()
}

// recordSum is a SHA-256 in which each field has its length, so that no two series of fields give the same bytes.
type recordSum struct {
	hash.Hash
	scratch []byte
}

func newRecordSum() recordSum { return recordSum{Hash: sha256.New()} }

func (s *recordSum) addNumber(n uint64) {
	s.scratch = binary.AppendUvarint(s.scratch[:0], n)
	s.Write(s.scratch)
}

func (s *recordSum) addBytes(field []byte) {
	s.addNumber(uint64(len(field)))
	s.Write(field)
}

func (s *recordSum) addRecord(record *pb.BackupRecord) {
	s.addBytes(record.GetKey())
	s.addBytes(record.GetValue())
	s.addNumber(uint64(record.GetExpireTime()))
	s.addNumber(uint64(record.GetStripes()))
}

// addContent adds a part of a full backup to the sum that an incremental one ends with.
func (s *recordSum) addContent(part *pb.BackupResponse) {
	if tenant := part.GetTenant(); tenant != nil {
		s.addBytes(nil) // no record begins so, since no key is empty
		s.addBytes([]byte(tenant.GetName()))
	}
	for _, record := range part.GetRecords().GetRecords() {
		s.addRecord(record)
	}
}
