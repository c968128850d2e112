package storage

import (
	"bytes"
	"encoding/binary"
	"iter"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// View is the records and replica state as of one moment. It holds memory and
// files until it is closed. One goroutine uses it, for one loop at a time. The
// bytes that a loop yields are valid only until its next iteration.
type View struct {
	store *Store
	it    *pebble.Iterator
}

// View returns the present state.
func (s *Store) View() *View { return s.viewOf(s.data) }

func (s *Store) viewOf(state pebble.Reader) *View {
	it, err := state.NewIter(nil)
	s.must(err)
	return &View{store: s, it: it}
}

// Close releases the view.
func (v *View) Close() { v.store.must(v.it.Close()) }

func (v *View) rows(within span) iter.Seq2[[]byte, []byte] {
	return v.walk(within, (*pebble.Iterator).First, (*pebble.Iterator).Next)
}

func (v *View) walk(within span, first, next func(*pebble.Iterator) bool) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		v.it.SetBounds(within.from, within.to)
		for ok := first(v.it); ok && yield(v.it.Key(), v.store.data.ValueAt(v.it)); ok = next(v.it) {
		}
		v.store.must(v.it.Error())
	}
}

// Records yields the addresses and records of a range, expired ones included.
func (v *View) Records(r keyspace.Range, reverse bool) iter.Seq2[[]byte, Record] {
	rows := v.rows(addressSpan(recordPrefix, r))
	if reverse {
		rows = v.walk(addressSpan(recordPrefix, r), (*pebble.Iterator).Last, (*pebble.Iterator).Prev)
	}
	return func(yield func([]byte, Record) bool) {
		for key, value := range rows {
			if !yield(key[1:], v.store.parseRecord(value)) {
				return
			}
		}
	}
}

// Record returns the record at an address, expired or not. Its value belongs to the caller.
func (v *View) Record(a keyspace.Address) (Record, bool) {
	for _, record := range v.Records(keyspace.Range{Start: a, End: a.Next()}, false) {
		record.Value = bytes.Clone(record.Value)
		return record, true
	}
	return Record{}, false
}

// Expiries yields the expiry index of a range. It has every record that expires,
// and some that no longer do.
func (v *View) Expiries(r keyspace.Range) iter.Seq2[keyspace.Address, Timestamp] {
	return func(yield func(keyspace.Address, Timestamp) bool) {
		for key, value := range v.rows(addressSpan(expiryPrefix, r)) {
			due, _ := binary.Uvarint(value)
			if !yield(keyspace.Address(key[1:]), Timestamp(due)) {
				return
			}
		}
	}
}

// Requests yields the remembered requests from one of them up to an address.
func (v *View) Requests(from Request, end keyspace.Address) iter.Seq2[Request, *peerpb.Remembered] {
	return func(yield func(Request, *peerpb.Remembered) bool) {
		if from.Address >= end {
			return
		}
		for key, value := range v.rows(span{requestKey(from), escapedBound(requestPrefix, end)}) {
			if !yield(parseRequestKey(key), v.store.parseRemembered(value)) {
				return
			}
		}
	}
}
