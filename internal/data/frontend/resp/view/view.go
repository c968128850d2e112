// Package view lets commands read and write a tenant's keys without changing the store. A view records
// what it has read and keeps what is written. It then gives the calls of one transaction, which
// makes those writes on the condition that nothing that was read has changed.
package view

import (
	"cmp"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

// The bounds of a view.
const (
	MaxKeys      = 10_000
	maxReadBytes = 16 << 20
	// maxWrittenBytes bounds the keys and values of the transaction.
	maxWrittenBytes = operation.MaxMessageBytes
	callBytes       = 32
)

// Errors that say which bound a view has passed.
var (
	ErrTooManyKeys = errors.New("a transaction or script may touch at most 10,000 keys")
	ErrTooLarge    = errors.New("a transaction or script may read at most 16 MiB, and write at most 3 MiB")
)

// Record is the state of a key. An absent key has the zero Record.
type Record struct {
	Found bool
	// Value is never changed in place.
	Value []byte
	// Version is 0 for a record that the view has written.
	Version uint64
	// ExpireTime is in Unix nanoseconds, or 0 for never.
	ExpireTime int64
}

// Source is the store beneath a view.
type Source interface {
	// Read returns the keys' records as of one moment.
	Read(keys [][]byte) ([]Record, error)
	// List returns the first keys of [start, end), and fewer than limit only if there are no more. An empty end means no bound.
	List(start, end []byte, limit int) ([][]byte, error)
}

// View is for one goroutine. Once it has failed, it reads every further key as absent, and its
// user must discard what it has worked out.
type View struct {
	source Source
	clock  func() time.Time
	// now is zero until the time is first needed.
	now time.Time
	err error

	entries map[string]*entry
	order   []*entry
	// fetches counts the reads of the source, each of which has its own moment.
	fetches                 int
	assumed                 bool
	readBytes, writtenBytes int

	// undo has what each entry was before its first use since the last Keep, which raises round.
	undo  []change
	round int
}

type entry struct {
	key []byte
	// stored is what the source had, if fetched is set.
	stored  Record
	fetched bool
	state
	round   int
	touched Touch
}

// state is the part of an entry that can be undone.
type state struct {
	// read means that an outcome depends on the stored record.
	read bool
	// current is the key's record, if written is set. Without newValue, only its expiry differs from the stored one.
	current           Record
	written, newValue bool
}

type change struct {
	entry  *entry
	before state
}

// Touch is a key that has been used, and how.
type Touch struct {
	Key        []byte
	ValueBytes int
	Wrote      bool
}

// New returns an empty view.
func New(source Source, clock func() time.Time) *View {
	return &View{source: source, clock: clock, entries: map[string]*entry{}, round: 1}
}

// Now returns the view's time, which stands still from the first call on. It is taken no sooner, since a
// read may wait for an election, and an expiry that was reckoned from before that could have passed.
func (v *View) Now() time.Time {
	if v.now.IsZero() {
		v.now = v.clock()
	}
	return v.now
}

// Err returns why the view has failed, or nil.
func (v *View) Err() error { return v.err }

// Fail makes the view fail, unless err is nil.
func (v *View) Fail(err error) { v.err = cmp.Or(v.err, err) }

// entry returns nil if there is no room for another key.
func (v *View) entry(key []byte) *entry {
	e := v.entries[string(key)]
	if e == nil {
		if len(v.order) >= MaxKeys {
			v.Fail(ErrTooManyKeys)
			return nil
		}
		e = &entry{key: key}
		v.entries[string(key)], v.order = e, append(v.order, e)
		v.wrote(callBytes + len(key))
	}
	return e
}

func (v *View) wrote(bytes int) {
	if v.writtenBytes += bytes; v.writtenBytes > maxWrittenBytes {
		v.Fail(ErrTooLarge)
	}
}

// Fetch reads at once those of some keys that the view does not know yet. Nothing depends on a key until Get returns it.
func (v *View) Fetch(keys ...[]byte) {
	var missing []*entry
	var names [][]byte
	for _, key := range keys {
		if e := v.entry(key); e != nil && !e.fetched && !e.written {
			e.fetched, missing, names = true, append(missing, e), append(names, key)
		}
	}
	if len(missing) == 0 {
		return
	}
	var records []Record
	if v.err == nil {
		v.fetches++
		records, v.err = v.source.Read(names)
	}
	for i, e := range missing {
		if e.fetched = v.err == nil; e.fetched {
			e.stored = records[i]
			v.readBytes += len(e.stored.Value)
		}
	}
	if v.readBytes > maxReadBytes {
		v.Fail(ErrTooLarge)
	}
}

func (v *View) use(e *entry) {
	if e.round != v.round {
		e.round, e.touched, v.undo = v.round, Touch{Key: e.key}, append(v.undo, change{e, e.state})
	}
}

// Get returns a key's record.
func (v *View) Get(key []byte) Record {
	if v.Fetch(key); v.err != nil {
		return Record{}
	}
	e := v.entries[string(key)]
	v.use(e)
	record := e.current
	if !e.written {
		e.read, record = true, e.stored
	}
	e.touched.ValueBytes = len(record.Value)
	return record
}

// Written reports whether the view has written a key.
func (v *View) Written(key []byte) bool {
	e := v.entries[string(key)]
	return e != nil && e.written
}

// Set writes a key, without reading it. An expiry that has passed deletes it.
func (v *View) Set(key, value []byte, expireTime int64) {
	v.write(key, Record{Found: true, Value: value, ExpireTime: expireTime}, true)
}

// Delete removes a key, without reading it.
func (v *View) Delete(key []byte) { v.write(key, Record{}, true) }

// Expire changes the expiry of a key, if it exists.
func (v *View) Expire(key []byte, expireTime int64) {
	if record := v.Get(key); record.Found {
		v.write(key, Record{Found: true, Value: record.Value, ExpireTime: expireTime}, false)
	}
}

func (v *View) write(key []byte, record Record, newValue bool) {
	e := v.entry(key)
	if e == nil {
		return
	}
	if record.ExpireTime != 0 && record.ExpireTime <= v.Now().UnixNano() && record.ExpireTime != e.stored.ExpireTime {
		record = Record{}
	}
	v.use(e)
	e.touched.Wrote, e.touched.ValueBytes = true, len(record.Value)
	v.restate(e, state{read: e.read, current: record, written: true, newValue: e.newValue || newValue})
}

func (v *View) restate(e *entry, next state) {
	before := e.valueBytes()
	e.state = next
	v.wrote(e.valueBytes() - before)
}

func (s state) valueBytes() int {
	if !s.newValue {
		return 0
	}
	return len(s.current.Value)
}

// Keep makes all that has been done safe from Undo, and returns the keys that were used since the last Keep.
func (v *View) Keep() []Touch {
	touches := make([]Touch, len(v.undo))
	for i, change := range v.undo {
		touches[i] = change.entry.touched
	}
	v.undo, v.round = v.undo[:0], v.round+1
	return touches
}

// Undo takes back all that has been done since the last Keep, so that the rest can still be committed.
// It reports whether that had used any key. The view must not be read or written afterwards.
func (v *View) Undo() (usedKeys bool) {
	for _, change := range v.undo {
		v.restate(change.entry, change.before)
	}
	usedKeys, v.undo = len(v.undo) > 0, nil
	return usedKeys
}
