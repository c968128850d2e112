package partition

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

var opsField = new(peerpb.Command).ProtoReflect().Descriptor().Fields().ByName("ops").Number()

// encodeEntry returns a command with some operations added, which are encoded in place.
func encodeEntry(command *peerpb.Command, ops []*peerpb.Op) ([]byte, error) {
	var write peerpb.Write
	size := command.SizeVT()
	for _, op := range ops {
		operation.ToWrite(op, &write)
		size += protowire.SizeTag(opsField) + protowire.SizeBytes(write.SizeVT())
	}
	data := make([]byte, command.SizeVT(), size)
	if _, err := command.MarshalToSizedBufferVT(data); err != nil {
		return nil, err
	}
	for _, op := range ops {
		operation.ToWrite(op, &write)
		size := write.SizeVT()
		data = protowire.AppendVarint(protowire.AppendTag(data, opsField, protowire.BytesType), uint64(size))
		data = data[:len(data)+size]
		if _, err := write.MarshalToSizedBufferVT(data); err != nil {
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
func decodeWrite(encoded []byte, op *peerpb.Write) error {
	*op = peerpb.Write{}
	if err := op.UnmarshalVTUnsafe(encoded); err != nil {
		return err
	}
	return fsm.CheckWrite(op)
}
