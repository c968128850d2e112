package operation

import (
	"testing"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestEveryKindEitherReadsOrWrites(t *testing.T) {
	for number, name := range pb.Kind_name {
		if kind := pb.Kind(number); kind != pb.Kind_KIND_UNSPECIFIED && Reads.Of(kind) == Writes.Of(kind) {
			t.Errorf("%s needs a row in the table of traits, with one of Reads and Writes", name)
		}
	}
	for _, unknown := range []pb.Kind{-1, pb.Kind_KIND_UNSPECIFIED, pb.Kind(len(pb.Kind_name))} {
		if (Public | Reads | Writes).Of(unknown) {
			t.Errorf("the unknown kind %d has traits", unknown)
		}
	}
}
