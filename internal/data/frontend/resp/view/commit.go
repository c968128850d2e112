package view

import (
	"bytes"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Calls returns the transaction that commits the view: a check of each key that was read, and then the
// writes. It returns none if nothing was written and all reads were of one moment.
func (v *View) Calls() []*peerpb.Op {
	var checks, writes []*peerpb.Op
	for _, e := range v.order {
		write := e.write()
		switch {
		case e.read && write != nil && !e.stored.Found:
			write.IfVersion = new(uint64(0)) // an absent key has no expiry to check
		case e.read:
			checks = append(checks, &peerpb.Op{Kind: pb.Kind_KIND_CHECK, Key: e.key, IfVersion: &e.stored.Version, IfExpireTime: &e.stored.ExpireTime})
		}
		if write != nil {
			writes = append(writes, write)
		}
	}
	if len(writes) == 0 && v.fetches <= 1 && !v.assumed {
		return nil
	}
	return append(checks, writes...)
}

func (e *entry) write() *peerpb.Op {
	switch {
	case !e.written, e.read && !e.stored.Found && !e.current.Found:
		return nil
	case !e.current.Found:
		return &peerpb.Op{Kind: pb.Kind_KIND_DELETE, Key: e.key}
	case !e.newValue:
		return &peerpb.Op{Kind: pb.Kind_KIND_EXPIRE, Key: e.key, ExpireTime: e.current.ExpireTime}
	}
	return &peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: e.key, Value: e.current.Value, ExpireTime: e.current.ExpireTime}
}

// Assume gives a key a record that it had earlier, which saves reading it. The commit then checks whatever
// was read. It must be called before the key is used.
func (v *View) Assume(key []byte, record Record) {
	if e := v.entry(key); e != nil {
		e.stored, e.fetched, v.assumed = record, true, true
	}
}

// Committed returns the record that a key had once the view's calls had given their results, or nil if the
// view cannot tell.
func (v *View) Committed(key []byte, calls []*peerpb.Op, results []*pb.Result) *Record {
	e := v.entries[string(key)]
	if e == nil || !e.written && !e.read || len(results) != len(calls) {
		return nil
	}
	if !e.written {
		return new(e.stored)
	}
	record := e.current
	for i, call := range calls {
		if record.Found && operation.IsWrite(call) && bytes.Equal(call.Key, key) {
			record.Version = results[i].Version
		}
	}
	return &record
}

// RecordOf returns what a get found.
func RecordOf(result *pb.Result) Record {
	if !result.Found {
		return Record{}
	}
	return Record{Found: true, Value: result.Value, Version: result.Version, ExpireTime: result.ExpireTime}
}
