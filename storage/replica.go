package storage

import (
	"encoding/binary"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

// Replicas returns the partitions that this node has data for.
func (s *Store) Replicas() (ids []keyspace.PartitionID) {
	for key := range s.data.Rows([]byte{replicaPrefix}) {
		ids = append(ids, keyspace.PartitionID(binary.BigEndian.Uint64(key[1:])))
	}
	return ids
}

// Replica returns a replica's record and the pages of its deduplication table, or nil if
// the node has no data for the partition.
func (v *View) Replica(id keyspace.PartitionID) (*peerpb.StoredReplica, []*peerpb.DedupPage) {
	var stored *peerpb.StoredReplica
	for _, value := range v.rows(prefixSpan(engine.PartitionKey(replicaPrefix, id))) {
		stored = new(peerpb.StoredReplica)
		v.store.must(stored.UnmarshalVT(value))
	}
	if stored == nil {
		return nil, nil
	}
	// Pages past the count are left from before the table was last rewritten.
	var pages []*peerpb.DedupPage
	for _, value := range v.rows(span{dedupKey(id, 0), dedupKey(id, stored.DedupPages)}) {
		page := new(peerpb.DedupPage)
		v.store.must(page.UnmarshalVT(value))
		pages = append(pages, page)
	}
	if len(pages) != int(stored.DedupPages) {
		v.store.must(fmt.Errorf("partition %d has %d of its %d deduplication pages", id, len(pages), stored.DedupPages))
	}
	return stored, pages
}

// SetReplica writes a replica's record.
func (b *Batch) SetReplica(stored *peerpb.StoredReplica) {
	b.store.must(b.raw().Set(engine.PartitionKey(replicaPrefix, partitionOf(stored)), b.store.marshal(stored), nil))
}

func partitionOf(stored *peerpb.StoredReplica) keyspace.PartitionID {
	return keyspace.PartitionID(stored.GetState().GetPartition().GetId())
}

// SetDedupPage writes one page of a replica's deduplication table.
func (b *Batch) SetDedupPage(id keyspace.PartitionID, number uint32, page *peerpb.DedupPage) {
	b.store.must(b.raw().Set(dedupKey(id, number), b.store.marshal(page), nil))
}

// Bury removes a replica's record and deduplication table, and leaves a tombstone for all
// replica ids up to last. It leaves the range's data alone.
func (b *Batch) Bury(id keyspace.PartitionID, last keyspace.ReplicaID) {
	pages := prefixSpan(engine.PartitionKey(dedupPrefix, id))
	b.store.must(b.raw().Delete(engine.PartitionKey(replicaPrefix, id), nil))
	b.store.must(b.raw().DeleteRange(pages.from, pages.to, nil))
	b.store.must(b.raw().Set(engine.PartitionKey(tombstonePrefix, id), tombstone(last), nil))
}

func tombstone(last keyspace.ReplicaID) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(last))
}

// Buried reports whether a replica has a tombstone, and so must never run again.
func (s *Store) Buried(id keyspace.PartitionID, replica keyspace.ReplicaID) bool {
	stored := s.data.Value(engine.PartitionKey(tombstonePrefix, id))
	return stored != nil && uint64(replica) <= binary.BigEndian.Uint64(stored)
}
