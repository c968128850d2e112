package rpc

import (
	"bytes"
	"errors"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestCodecSpeaksOrdinaryProtobuf(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := bytes.Repeat([]byte{'v'}, rapid.IntRange(0, 8<<10).Draw(t, "bytes")) // pooled or not
		for _, sent := range []proto.Message{
			&pb.StreamRequest{Ops: []*pb.Op{{Value: value, Delta: rapid.Int64().Draw(t, "delta"), IfVersion: new(uint64)}}},
			&pb.PutRequest{Value: value, IfVersion: new(uint64)},
		} {
			data, err := codec{}.Marshal(sent)
			if err != nil {
				t.Fatal(err)
			}
			ours, theirs := sent.ProtoReflect().New().Interface(), sent.ProtoReflect().New().Interface()
			if err := errors.Join(codec{}.Unmarshal(data, ours), proto.Unmarshal(data.Materialize(), theirs)); err != nil {
				t.Fatal(err)
			}
			for _, buffer := range data { // gRPC reuses these
				clear(buffer.ReadOnlyData())
			}
			if !proto.Equal(ours, sent) || !proto.Equal(theirs, sent) {
				t.Fatalf("sent %v, got %v and %v", sent, ours, theirs)
			}
		}
	})
}
