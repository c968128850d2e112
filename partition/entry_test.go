package partition

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestEntryGivesBackItsOperationsWithNothingCarriedOver(t *testing.T) {
	anOp := rapid.Custom(func(t *rapid.T) *pb.Op {
		return &pb.Op{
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
		for i, op := range opsOf(&command) {
			if !proto.Equal(op, ops[i]) {
				t.Fatalf("operation %d is %v, want %v", i, op, ops[i])
			}
		}
	})
}

func BenchmarkEntry(b *testing.B) {
	ops := make([]*pb.Op, 256)
	for i := range ops {
		ops[i] = &pb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("key/00000001"), Value: make([]byte, 256), Writer: 1, Sequence: 1}
	}
	b.ReportAllocs()
	for b.Loop() {
		data, err := encodeEntry(new(peerpb.Command), ops)
		var command peerpb.Command
		if err != nil || command.UnmarshalVTUnsafe(data) != nil {
			b.Fatal("the entry cannot be read")
		}
		for range opsOf(&command) {
		}
	}
}
