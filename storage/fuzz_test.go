package storage

import (
	"bytes"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// stopped is what a fuzzed store panics with in place of stopping its node.
type stopped struct{ error }

func fuzzedStore(f *testing.F) *Store {
	options := optionsOn(vfs.NewMem())
	options.Fatal = func(err error) { panic(stopped{err}) }
	s, err := Open(options)
	check(f, err)
	f.Cleanup(func() { check(f, s.Close()) })
	return s
}

// stops reports whether some work ends in Options.Fatal. Any other panic goes on.
func stops(work func()) (did bool) {
	defer func() {
		cause := recover()
		if _, did = cause.(stopped); !did && cause != nil {
			panic(cause)
		}
	}()
	work()
	return false
}

func FuzzStoredRecord(f *testing.F) {
	f.Add(Record{Value: []byte("v"), Version: 1 << 60, ExpireTime: 5}.appendTo(nil))
	f.Add([]byte{0x80})
	f.Add(bytes.Repeat([]byte{0xff}, 12))
	s := fuzzedStore(f)
	f.Fuzz(func(t *testing.T, stored []byte) {
		var record Record
		if stops(func() { record = s.parseRecord(stored) }) {
			return
		}
		again := s.parseRecord(record.appendTo(nil))
		if !bytes.HasSuffix(stored, record.Value) || !bytes.Equal(again.Value, record.Value) || again.Version != record.Version || again.ExpireTime != record.ExpireTime {
			t.Errorf("%x is read as %+v, and that as %+v", stored, record, again)
		}
	})
}

func FuzzRequestKey(f *testing.F) {
	f.Add("t\x00\x00k\x00\x01\x00\xff", "id\x00\x01", "t\x00\x00k")
	f.Fuzz(func(t *testing.T, address, id, other string) {
		request := Request{keyspace.Address(address), id}
		key := requestKey(request)
		if got := parseRequestKey(key); got != request {
			t.Errorf("%q is read as %q", request, got)
		}
		if below := bytes.Compare(key, escapedBound(requestPrefix, keyspace.Address(other))) < 0; below != (address < other) {
			t.Errorf("%q is on the wrong side of %q", request, other)
		}
	})
}

func rowsChunk(keysAndValues ...[]byte) (chunk []byte) {
	for _, field := range keysAndValues {
		chunk = protowire.AppendBytes(chunk, field)
	}
	return chunk
}

// A snapshot is either refused, or installed so that all of it can be read and nothing else changes.
func FuzzSnapshotRows(f *testing.F) {
	within, a := keyspace.HomesOf("t"), keyspace.Encode("t", 0, []byte("a"))
	record := rowsChunk(addressKey(recordPrefix, a), Record{Value: []byte("v"), Version: 1, ExpireTime: 9}.appendTo(nil))
	rest := rowsChunk(addressKey(expiryPrefix, a), []byte{9}, requestKey(Request{a, "id"}), []byte{0x08, 0x09})
	f.Add(record, rest)
	f.Add(rest, record)
	f.Add(record, record)
	f.Add(record[:len(record)-1], []byte{})
	f.Add(rowsChunk(addressKey(recordPrefix, a), nil), []byte{})
	f.Add(record, rowsChunk(requestKey(Request{a, "id"}), []byte{0xff}))
	f.Add(rowsChunk(localKey("identity"), nil), []byte{})

	s, neighbour := fuzzedStore(f), addressKey(recordPrefix, within.End)
	check(f, s.data.Set(neighbour, []byte("kept"), pebble.NoSync))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		in := s.NewIntake(within)
		defer in.Close()
		in.roomBytes = 40 // so that both a batch and files are tried
		if in.Add(first) != nil || in.Add(second) != nil || in.Finish() != nil {
			return
		}
		replica := &peerpb.StoredReplica{State: &peerpb.ReplicaState{Partition: &pb.Descriptor{Id: 2}}}
		check(t, in.Install(Installation{Replica: replica, Dedup: new(peerpb.DedupPage)}))
		view := s.View()
		defer view.Close()
		for range view.Records(within, false) {
		}
		for range view.Expiries(within) {
		}
		for request := range view.Requests(Request{Address: within.Start}, within.End) {
			if !within.Contains(request.Address) {
				t.Errorf("the request %q is outside the range", request)
			}
		}
		var installed, sent []byte
		for chunk := range view.Chunks(within) {
			installed = append(installed, chunk...)
		}
		for rest := slices.Concat(first, second); len(rest) > 0; { // a length can be written in several ways
			field, n := protowire.ConsumeBytes(rest)
			sent, rest = protowire.AppendBytes(sent, field), rest[n:]
		}
		if !bytes.Equal(installed, sent) || string(s.data.Value(neighbour)) != "kept" {
			t.Errorf("%x was installed as %x, and the neighbour is %q", sent, installed, s.data.Value(neighbour))
		}
	})
}
