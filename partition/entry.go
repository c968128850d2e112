package partition

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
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

// decodeEntry reads a command that a build which speaks the protocols up to newest can apply. Its
// operations are left encoded.
func decodeEntry(data []byte, newest version.Protocol, command *peerpb.Command) error {
	if err := command.UnmarshalVTUnsafe(data); err != nil {
		return err
	}
	return fsm.CheckCommand(command, newest)
}

// decodeWrite reads one of a command's operations. Its bytes and strings point into the entry.
func decodeWrite(encoded []byte, op *pb.Op) error {
	*op = pb.Op{}
	if err := op.UnmarshalVTUnsafe(encoded); err != nil {
		return err
	}
	return fsm.CheckWrite(op)
}
