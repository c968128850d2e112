// Package rpc sets gRPC up in the same way for clients and nodes: the codec, dialling,
// credentials, and the form of errors.
package rpc

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// codec is the ordinary protobuf codec, with generated code in place of
// reflection for the messages that have it. The bytes and strings of such a
// message point into the buffer that it arrived in, so code that keeps one for
// long should copy it.
type codec struct{}

// selfEncoding is a message that needs no reflection to be sent.
type selfEncoding interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
}

type generated interface {
	selfEncoding
	UnmarshalVTUnsafe([]byte) error
}

var reflective = encoding.GetCodecV2(grpcproto.Name)

// Name implements encoding.CodecV2.
func (codec) Name() string { return grpcproto.Name }

// Marshal implements encoding.CodecV2.
func (codec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(Encoded); ok {
		return mem.BufferSlice{encoded.buffer}, nil
	}
	m, ok := v.(generated)
	if !ok {
		return reflective.Marshal(v)
	}
	size := m.SizeVT()
	if mem.IsBelowBufferPoolingThreshold(size) {
		buf := make([]byte, size)
		_, err := m.MarshalToSizedBufferVT(buf)
		return mem.BufferSlice{mem.SliceBuffer(buf)}, err
	}
	encoded, err := Encode(m, size, mem.DefaultBufferPool())
	if err != nil {
		return nil, err
	}
	return mem.BufferSlice{encoded.buffer}, nil
}

// Unmarshal implements encoding.CodecV2.
func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if m, ok := v.(generated); ok {
		return m.UnmarshalVTUnsafe(data.Materialize())
	}
	return reflective.Unmarshal(data, v)
}

// Encoded is a message that the codec sends as it is. It must be sent exactly once, after which
// gRPC puts its buffer back in the pool.
type Encoded struct{ buffer mem.Buffer }

// Size returns how many bytes a protobuf message takes when it is encoded.
func Size(message any) int {
	if m, ok := message.(selfEncoding); ok {
		return m.SizeVT()
	}
	return proto.Size(message.(proto.Message))
}

// Encode encodes a message into a buffer from a pool. The size is what Size has just returned.
func Encode(message any, size int, pool mem.BufferPool) (Encoded, error) {
	buf := pool.Get(size)
	var err error
	if m, ok := message.(selfEncoding); ok {
		_, err = m.MarshalToSizedBufferVT(*buf)
	} else {
		_, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buf)[:0], message.(proto.Message))
	}
	if err != nil {
		pool.Put(buf)
		return Encoded{}, err
	}
	return Encoded{mem.NewBuffer(buf, pool)}, nil
}

// DecodeChecked decodes a message as the codec does, unless check refuses its bytes first.
func DecodeChecked(data mem.BufferSlice, message any, check func(encoded []byte) error) error {
	if m, ok := message.(generated); ok {
		encoded := data.Materialize()
		if err := check(encoded); err != nil {
			return err
		}
		return m.UnmarshalVTUnsafe(encoded)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	if err := check(buffer.ReadOnlyData()); err != nil {
		return err
	}
	return proto.Unmarshal(buffer.ReadOnlyData(), message.(proto.Message))
}
