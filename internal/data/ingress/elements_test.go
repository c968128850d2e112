package ingress

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// samples have every sort of element between them.
var samples = []proto.Message{
	&pb.BatchRequest{Tenant: "t", Calls: []*pb.Call{{}, {Request: &pb.Call_Put{Put: &pb.PutRequest{Key: []byte("k"), Value: []byte("v")}}}}},
	&peerpb.OpBatch{Ops: []*peerpb.Op{{Writer: 1, UnlessRepeat: &pb.Result{Hint: &pb.Hint{Routes: []*pb.Route{{}, {}}}}}}},
	&pb.RestoreRequest{Step: &pb.RestoreRequest_Check{Check: &pb.RestoreCheck{Tenants: []string{"", "a"}}}},
	&pb.RestoreRequest{Step: &pb.RestoreRequest_Begin{Begin: &pb.RestoreBegin{Header: &pb.BackupHeader{Settings: map[string]string{"a": "b"}}}}},
	&pb.IsolateTenantRequest{Nodes: []uint64{1, 300, 1 << 60}},
	&pb.HeatMapRow{Heat: []float32{1, 2, 3}},
	&peerpb.Frame{Messages: []*peerpb.Message{{}, {}}},
}

// decodedElements counts the elements of a message that has been decoded.
func decodedElements(m protoreflect.Message) (n int) {
	m.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case f.IsMap():
			n += v.Map().Len()
		case f.IsList():
			n += v.List().Len()
			for i := 0; f.Message() != nil && i < v.List().Len(); i++ {
				n += decodedElements(v.List().Get(i).Message())
			}
		case f.Message() != nil:
			n += 1 + decodedElements(v.Message())
		}
		return true
	})
	return n
}

func encodeSample(t testing.TB, m proto.Message) []byte {
	encoded, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestElementsAreCountedExactlyAndWithoutAllocating(t *testing.T) {
	for _, sample := range samples {
		root, encoded := newElementCounter(sample.ProtoReflect().Descriptor(), 100).root, encodeSample(t, sample)
		if got, err := root.count(encoded, 0); err != nil || got != decodedElements(sample.ProtoReflect()) {
			t.Errorf("counted %d elements (error: %v) in %T{%v}", got, err, sample, sample)
		}
		if allocations := testing.AllocsPerRun(10, func() { _, _ = root.count(encoded, 0) }); allocations > 0 {
			t.Errorf("counting a %T allocates %v times", sample, allocations)
		}
	}
}

func TestEveryServiceRefusesTooManyElements(t *testing.T) {
	scan := encodeSample(t, &pb.Op{Scan: new(pb.ScanOp)})
	records := &pb.BackupRecords{Records: slices.Repeat([]*pb.BackupRecord{{}}, 1<<17)}
	for _, c := range []struct {
		service, method string
		encoded         []byte
	}{
		{"heatsink.v1.Routing", "Stream", encodeSample(t, &peerpb.EncodedBatch{Ops: [][]byte{bytes.Repeat(scan, 1<<16)}})},
		{"heatsink.v1.Admin", "Restore", encodeSample(t, &pb.RestoreRequest{Step: &pb.RestoreRequest_Records{Records: records}})},
		{"heatsink.v1.Admin", "IsolateTenant", encodeSample(t, &pb.IsolateTenantRequest{Nodes: make([]uint64, 1<<18)})},
		{"heatsink.peer.v1.Links", "Link", bytes.Repeat(encodeSample(t, samples[6]), 1<<20)},
	} {
		if _, err := newMethod(c.service, c.method).counter.check(c.encoded); err == nil || !strings.Contains(err.Error(), "list entries; the limit is") {
			t.Errorf("%s gave %v", c.method, err)
		}
	}
}

// FuzzElementCounter checks that no decoder finds more elements than were counted, and that
// nothing is refused as malformed which the protobuf library takes.
func FuzzElementCounter(f *testing.F) {
	var roots []*shape
	for i, sample := range samples {
		roots = append(roots, newElementCounter(sample.ProtoReflect().Descriptor(), 1).root)
		encoded := encodeSample(f, sample)
		f.Add(uint8(i), encoded)
		f.Add(uint8(i), encoded[:len(encoded)-1])
		f.Add(uint8(i), slices.Concat([]byte{0x7b, 0x08, 0x01, 0x7c}, encoded, encoded)) // after a group
	}
	f.Fuzz(func(t *testing.T, which uint8, encoded []byte) {
		declaredValueBytes(encoded)
		i := int(which) % len(samples)
		counted, err := roots[i].count(encoded, 0)
		decoded := samples[i].ProtoReflect().New().Interface()
		if proto.Unmarshal(encoded, decoded) == nil && errors.Is(err, errMalformed) {
			t.Fatalf("a valid %T was refused", decoded)
		}
		if err != nil {
			return
		}
		if found := decodedElements(decoded.ProtoReflect()); found > counted {
			t.Fatalf("counted %d elements, and the library decoded %d", counted, found)
		}
		proto.Reset(decoded)
		if generated, ok := decoded.(interface{ UnmarshalVT([]byte) error }); ok {
			_ = generated.UnmarshalVT(encoded) // what it allocates before an error counts too
			if found := decodedElements(decoded.ProtoReflect()); found > counted {
				t.Fatalf("counted %d elements, and the generated code decoded %d", counted, found)
			}
		}
	})
}
