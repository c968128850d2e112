// Package engine wraps one of a store's two Pebble instances, so that its users need not handle
// I/O errors. It does not open or configure Pebble.
package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

// DB is an open Pebble instance.
type DB struct {
	*pebble.DB
	Dir files.Dir
	// Must is given the result of all I/O, and does not return from an error.
	Must func(error)
	// NeedsScrub is set after any change that may have left a tenant's old value in the files.
	NeedsScrub atomic.Bool
}

// Value returns a copy of a key's value, or nil if the key is absent.
func (db *DB) Value(key []byte) []byte {
	value, closer, err := db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	db.Must(err)
	value = bytes.Clone(value)
	db.Must(closer.Close())
	return value
}

// Rows yields the keys that have a prefix, with their values. Both are valid only until the next step.
func (db *DB) Rows(prefix []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		it, err := db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: keyspace.PrefixEnd(prefix)})
		db.Must(err)
		for ok := it.First(); ok && yield(it.Key(), db.ValueAt(it)); ok = it.Next() {
		}
		db.Must(it.Close())
	}
}

// ValueAt returns the value at an iterator's position.
func (db *DB) ValueAt(it *pebble.Iterator) []byte {
	value, err := it.ValueAndErr()
	db.Must(err)
	return value
}

// PartitionKey begins a key with a prefix and a partition's id. It has room for two more numbers.
func PartitionKey(prefix byte, id keyspace.PartitionID) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 25), prefix), uint64(id))
}
