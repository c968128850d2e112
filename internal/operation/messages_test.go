package operation

import (
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestTheThreeMessagesAgreeOnNumbersAndTypes(t *testing.T) {
	whole := new(peerpb.Op).ProtoReflect().Descriptor().Fields()
	for _, message := range []proto.Message{new(pb.Op), new(peerpb.Write)} {
		part, shared := message.ProtoReflect().Descriptor(), 0
		for i := range whole.Len() {
			want := whole.Get(i)
			got := part.Fields().ByNumber(want.Number())
			if got == nil {
				if !part.ReservedRanges().Has(want.Number()) {
					t.Errorf("%s neither has nor reserves the number of %s", part.FullName(), want.FullName())
				}
				continue
			}
			a, b := protodesc.ToFieldDescriptorProto(got), protodesc.ToFieldDescriptorProto(want)
			if got.Message() == part && want.Message() == want.ContainingMessage() { // each nests itself
				a.TypeName, b.TypeName = nil, nil
			}
			if a.OneofIndex, b.OneofIndex = nil, nil; !proto.Equal(a, b) {
				t.Errorf("%s has %v, but Op has %v", part.FullName(), a, b)
			}
			shared++
		}
		if shared != part.Fields().Len() {
			t.Errorf("%s has fields that Op lacks", part.FullName())
		}
	}
}

// fill gives every field of a message a value that no other field has.
func fill(m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		f := m.Descriptor().Fields().Get(i)
		switch n := f.Number(); {
		case f.IsList():
		case f.Message() != nil:
			fill(m.Mutable(f).Message())
		case f.Enum() != nil:
			m.Set(f, protoreflect.ValueOfEnum(protoreflect.EnumNumber(n)))
		default:
			for _, v := range []any{true, string(f.Name()), []byte(f.Name()), uint32(n), uint64(n), int64(n)} {
				if reflect.TypeOf(v) == reflect.TypeOf(m.Get(f).Interface()) {
					m.Set(f, protoreflect.ValueOf(v))
				}
			}
		}
	}
}

// recode decodes one message as another, and drops the fields that the second lacks.
func recode[M proto.Message](t *testing.T, from proto.Message, to M) M {
	t.Helper()
	encoded, err := proto.Marshal(from)
	if err == nil {
		err = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, to)
	}
	if err != nil {
		t.Fatal(err)
	}
	return to
}

func TestAClientSetsAllPublicFieldsAndNoOthers(t *testing.T) {
	sent := new(peerpb.Op)
	fill(sent.ProtoReflect())
	want := recode(t, recode(t, sent, new(pb.Op)), new(peerpb.Op))
	unknown := protowire.AppendBytes(protowire.AppendTag(nil, 999, protowire.BytesType), make([]byte, 4096))
	sent.ProtoReflect().SetUnknown(unknown)
	sent.Scan.ProtoReflect().SetUnknown(unknown)
	request, _ := (&peerpb.OpBatch{Ops: []*peerpb.Op{sent, {}}}).MarshalVT()

	ops, err := DecodePublic(request)
	if err != nil || len(ops) != 2 || !proto.Equal(ops[0], want) || ops[1].SizeVT() != 0 {
		t.Fatalf("decoded %v (%v); want %v and an empty one", ops, err, want)
	}
	if op := ops[0]; op.Caller != "" || op.Counted || op.Restored || op.UnlessRepeat != nil || op.Salting != nil {
		t.Errorf("a client set what is for nodes: %v", op)
	}
	if _, err := DecodePublic(request[:len(request)-1]); err == nil {
		t.Error("a request that was cut short was decoded")
	}
}

func TestDecodingAllocatesNothingForEachOperation(t *testing.T) {
	const ops = 1000
	request, _ := (&pb.StreamRequest{Ops: slices.Repeat([]*pb.Op{{Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte("k")}}, ops)}).MarshalVT()
	if allocations := testing.AllocsPerRun(3, func() { _, _ = DecodePublic(request) }); allocations > ops/10 {
		t.Errorf("%d operations took %v allocations", ops, allocations)
	}
}

// The release logged the whole operation, and such an entry must read as the same write.
func TestAWriteIsWhatAWholeOperationDecodesTo(t *testing.T) {
	op, write := new(peerpb.Op), new(peerpb.Write)
	fill(op.ProtoReflect())
	if ToWrite(op, write); !proto.Equal(write, recode(t, op, new(peerpb.Write))) || WriteAddress(write) != Address(op) {
		t.Errorf("%v became %v", op, write)
	}
}
