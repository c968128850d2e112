package partition

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var opsField = new(peerpb.Command).ProtoReflect().Descriptor().Fields().ByName("ops").Number()

// encodeEntry returns a command with some operations added, which are encoded in place.
func encodeEntry(command *peerpb.Command, ops []*pb.Op) ([]byte, error) {
	size := command.SizeVT()
	for _, op := range ops {
		size += protowire.SizeTag(opsField) + protowire.SizeBytes(op.SizeVT())
	}
	data := make([]byte, command.SizeVT(), size)
	if _, err := command.MarshalToSizedBufferVT(data); err != nil {
		return nil, err
	}
	for _, op := range ops {
		size := op.SizeVT()
		data = protowire.AppendVarint(protowire.AppendTag(data, opsField, protowire.BytesType), uint64(size))
		data = data[:len(data)+size]
		if _, err := op.MarshalToSizedBufferVT(data); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// opsOf yields a command's operations. Each lasts only until the next turn, though its bytes
// and strings, which point into the entry, last longer.
func opsOf(command *peerpb.Command) iter.Seq2[int, *pb.Op] {
	return func(yield func(int, *pb.Op) bool) {
		var op pb.Op
		for i, encoded := range command.Ops {
			op = pb.Op{}
			if err := op.UnmarshalVTUnsafe(encoded); err != nil {
				panic(fmt.Sprintf("operation %d of an entry cannot be decoded: %v", i, err))
			}
			if !yield(i, &op) {
				return
			}
		}
	}
}
