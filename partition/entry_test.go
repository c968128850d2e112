package partition

import (
	"runtime"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestEntryGivesBackItsOperationsWithNothingCarriedOver(t *testing.T) {
	anOp := rapid.Custom(func(t *rapid.T) *peerpb.Op {
		return &peerpb.Op{
			Kind:      pb.Kind_KIND_PUT,
			Key:       rapid.SliceOfN(rapid.Byte(), 0, 3).Draw(t, "key"),
			Value:     make([]byte, rapid.IntRange(0, 20_000).Draw(t, "value bytes")),
			IfVersion: rapid.Ptr(rapid.Uint64(), true).Draw(t, "if_version"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		ops, time := rapid.SliceOf(anOp).Draw(t, "ops"), rapid.Int64().Draw(t, "time")
		data, err := encodeEntry(&peerpb.Command{Time: time}, ops)
		var command peerpb.Command
		if err != nil || command.UnmarshalVTUnsafe(data) != nil || command.Time != time || len(command.Ops) != len(ops) {
			t.Fatalf("the entry reads as %v (%v)", &command, err)
		}
		op, want := new(peerpb.Write), new(peerpb.Write)
		for i, encoded := range command.Ops {
			if operation.ToWrite(ops[i], want); decodeWrite(encoded, op) != nil || !proto.Equal(op, want) {
				t.Fatalf("operation %d is %v, want %v", i, op, ops[i])
			}
		}
	})
}

func BenchmarkEntry(b *testing.B) {
	ops := make([]*peerpb.Op, 256)
	for i := range ops {
		ops[i] = &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("key/00000001"), Value: make([]byte, 256), Writer: 1, Sequence: 1}
	}
	b.ReportAllocs()
	for b.Loop() {
		data, err := encodeEntry(new(peerpb.Command), ops)
		var command peerpb.Command
		if err != nil || command.UnmarshalVTUnsafe(data) != nil {
			b.Fatal("the entry cannot be read")
		}
		var op peerpb.Write
		for _, encoded := range command.Ops {
			if err := decodeWrite(encoded, &op); err != nil {
				b.Fatal(err)
			}
		}
	}
}

func unknownEntries(t testing.TB) map[string][]byte {
	encode := func(command *peerpb.Command, ops ...*peerpb.Op) []byte {
		data, err := encodeEntry(command, ops)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	laterField := protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), nil)
	split := new(peerpb.Split)
	split.ProtoReflect().SetUnknown(laterField)
	put := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k"), Value: []byte("half"), Writer: 1, Sequence: 1, Stamp: 1}
	return map[string][]byte{
		"a later protocol":          encode(&peerpb.Command{Version: uint32(version.This.Newest + 1)}, put),
		"an unknown command":        append(encode(new(peerpb.Command)), laterField...),
		"a command with more to it": encode(&peerpb.Command{Change: &peerpb.Command_Split{Split: split}}),
		"an unknown kind of write":  encode(new(peerpb.Command), put, &peerpb.Op{Kind: 99}),
		"an unknown salting step":   encode(new(peerpb.Command), &peerpb.Op{Kind: pb.Kind_KIND_SALTING, Salting: &peerpb.SaltingOp{Step: 99}}),
		"an unknown end of a merge": encode(&peerpb.Command{Change: &peerpb.Command_EndMerge{EndMerge: &peerpb.EndMerge{Outcome: 99}}}),
		"no command at all":         {0xff},
	}
}

func TestAnEntryThatIsNotUnderstoodStopsTheNode(t *testing.T) {
	for name, data := range unknownEntries(t) {
		t.Run(name, func(t *testing.T) {
			l, n := startAlone(t)
			stopped := make(chan error, 1)
			l.onFatal.Store(new(func(err error) {
				stopped <- err
				runtime.Goexit()
			}))
			l.append(n, 2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Commit: born + 1, Entries: []*peerpb.LogEntry{{Term: 2, Data: data}}})
			l.eventually("the node stops", func() bool { return len(stopped) > 0 })
			if status, _ := n.status(first); uint64(status.applied) != born || n.stored("k") != "" {
				t.Errorf("it stopped with %v, but has applied entry %d and stored %q", <-stopped, status.applied, n.stored("k"))
			}
		})
	}
}

func FuzzEntry(f *testing.F) {
	for _, data := range unknownEntries(f) {
		f.Add(data)
	}
	known, _ := encodeEntry(&peerpb.Command{Time: 1, Version: 2}, []*peerpb.Op{{Kind: pb.Kind_KIND_ADD, Key: []byte("k"), Delta: 1}})
	f.Add(known)
	f.Fuzz(func(t *testing.T, data []byte) {
		var command, again peerpb.Command
		if decodeEntry(data, version.This.Newest, &command) != nil {
			return
		}
		for _, encoded := range command.Ops {
			if op := new(peerpb.Write); decodeWrite(encoded, op) == nil && !operation.Writes.Of(op.Kind) {
				t.Fatalf("%v is taken for a write", op)
			}
		}
		data, err := encodeEntry(&command, nil)
		if err != nil || decodeEntry(data, version.This.Newest, &again) != nil || !proto.Equal(&command, &again) {
			t.Fatalf("%v reads back as %v (%v)", &command, &again, err)
		}
	})
}
