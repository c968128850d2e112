package ingress

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

// maxDepth is far more than any of our messages nest.
const maxDepth = 32

// fieldLimits has the repeated fields with a documented limit of their own.
var fieldLimits = map[protoreflect.FullName]int{
	"heatsink.v1.BatchRequest.calls": operation.MaxBatchCalls,
	"heatsink.v1.TxnRequest.calls":   operation.MaxBatchCalls,
	"heatsink.v1.StreamRequest.ops":  operation.MaxStreamOps,
	"heatsink.peer.v1.OpBatch.ops":   operation.MaxStreamOps,
}

var errMalformed = errors.New("request is not a valid protobuf message")

// elementCounter counts the elements of an encoded message, without allocating. An element is
// a nested message, or an entry of a repeated field or a map, at any depth. It may take two
// bytes to send and hundreds to decode, so a message's size says little about its cost.
//
// The counter goes by the message's descriptor, so it also covers fields that are added later.
type elementCounter struct {
	root  *shape
	limit int
	// harmlessBytes is the size up to which no message can pass a limit.
	harmlessBytes int
}

// shape has the fields of a message that hold elements, by field number.
type shape struct {
	fields []field
	// limited is the field with a limit of its own, if there is one.
	limited protoreflect.FieldDescriptor
}

type field struct {
	counted bool
	message *shape
	// packed is the wire type of a repeated number, and otherwise BytesType.
	packed protowire.Type
}

func newElementCounter(message protoreflect.MessageDescriptor, limit int) *elementCounter {
	shapes := map[protoreflect.FullName]*shape{}
	c := &elementCounter{root: shapeOf(message, shapes), limit: limit, harmlessBytes: limit}
	for _, s := range shapes {
		if s.limited != nil {
			c.harmlessBytes = min(c.harmlessBytes, fieldLimits[s.limited.FullName()])
		}
	}
	return c
}

func shapeOf(message protoreflect.MessageDescriptor, known map[protoreflect.FullName]*shape) *shape {
	if s := known[message.FullName()]; s != nil {
		return s
	}
	s := new(shape)
	known[message.FullName()] = s
	for i := range message.Fields().Len() {
		desc := message.Fields().Get(i)
		if desc.Message() == nil && !desc.IsList() {
			continue
		}
		f := field{counted: true, packed: wireTypeOf(desc.Kind())}
		if desc.Message() != nil {
			f.message = shapeOf(desc.Message(), known)
		}
		if missing := int(desc.Number()) + 1 - len(s.fields); missing > 0 {
			s.fields = append(s.fields, make([]field, missing)...)
		}
		if s.fields[desc.Number()] = f; fieldLimits[desc.FullName()] > 0 {
			s.limited = desc
		}
	}
	return s
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.MessageKind, protoreflect.StringKind, protoreflect.BytesKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}

// check returns the number of elements, or an error that names the limit that they pass. It
// returns 0 for a message that is too small to be worth counting.
func (c *elementCounter) check(encoded []byte) (int, error) {
	if len(encoded) <= c.harmlessBytes {
		return 0, nil
	}
	elements, err := c.root.count(encoded, 0)
	if err == nil && elements > c.limit {
		err = fmt.Errorf("request has %d nested messages and list entries; the limit is %d", elements, c.limit)
	}
	return elements, err
}

func (s *shape) count(encoded []byte, depth int) (int, error) {
	if depth > maxDepth {
		return 0, errMalformed
	}
	var limited protowire.Number
	if s.limited != nil {
		limited = s.limited.Number()
	}
	elements, entries := 0, 0
	for len(encoded) > 0 {
		number, wireType, tagBytes := protowire.ConsumeTag(encoded)
		if tagBytes < 0 {
			return 0, errMalformed
		}
		valueBytes := protowire.ConsumeFieldValue(number, wireType, encoded[tagBytes:])
		if valueBytes < 0 {
			return 0, errMalformed
		}
		if int(number) < len(s.fields) && s.fields[number].counted {
			n, err := s.fields[number].count(wireType, encoded[tagBytes:], depth)
			if err != nil {
				return 0, err
			}
			if elements += n; number == limited {
				entries++
			}
		}
		encoded = encoded[tagBytes+valueBytes:]
	}
	if entries > 0 && entries > fieldLimits[s.limited.FullName()] {
		return 0, fmt.Errorf("%s has %d entries; the limit is %d", s.limited.Name(), entries, fieldLimits[s.limited.FullName()])
	}
	return elements, nil
}

// count takes one occurrence of the field, from just after its tag.
func (f field) count(wireType protowire.Type, encoded []byte, depth int) (int, error) {
	if wireType != protowire.BytesType {
		return 1, nil
	}
	value, _ := protowire.ConsumeBytes(encoded)
	switch {
	case f.message != nil:
		nested, err := f.message.count(value, depth+1)
		return 1 + nested, err
	case f.packed == protowire.Fixed32Type:
		return len(value) / 4, nil
	case f.packed == protowire.Fixed64Type:
		return len(value) / 8, nil
	case f.packed == protowire.VarintType:
		numbers := 0
		for _, b := range value {
			if b < 0x80 { // the last byte of a varint
				numbers++
			}
		}
		return numbers, nil
	}
	return 1, nil
}
