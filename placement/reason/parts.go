package reason

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Parts is a reason as it is stored: its wording with the figures filled in, and its keys apart.
type Parts []*peerpb.ReasonPart

func (Parts) template() string { return "" }

var placeholder = regexp.MustCompile(`\{[A-Z]\w*\}`)

// PartsOf returns a reason, or any value that can be a field of one, in the form that is stored.
func PartsOf(value any) Parts {
	switch v := value.(type) {
	case nil:
		return nil
	case Parts:
		return v
	case keyspace.Address:
		return Parts{{Kind: peerpb.ReasonPart_KIND_KEY, Value: []byte(v)}}
	case Verbatim, error:
		return Parts{{Kind: peerpb.ReasonPart_KIND_VERBATIM, Value: fmt.Append(nil, v)}}
	case Fixed:
		return words(string(v))
	case formatted:
		return fill(strings.Split(v.format, "%s"), v.values)
	case Reason:
		var fields []any
		for _, name := range placeholder.FindAllString(v.template(), -1) {
			fields = append(fields, reflect.ValueOf(v).FieldByName(strings.Trim(name, "{}")).Interface())
		}
		return fill(placeholder.Split(v.template(), -1), fields)
	}
	return words(show(value))
}

func words(text string) Parts { return Parts{{Value: []byte(text)}} }

// fill puts values between the pieces of a wording. A nil value leaves no stray space behind.
func fill(wording []string, values []any) (parts Parts) {
	values = values[:min(len(values), len(wording)-1)] // a faulty format must not stop the controller
	for i, value := range values {
		if value == nil && wording[i] == "" {
			wording[i+1] = strings.TrimPrefix(wording[i+1], " ")
		} else if value == nil {
			wording[i] = strings.TrimSuffix(wording[i], " ")
		}
		if named, ok := namingSystemPartition(wording[i], value); ok {
			wording[i], value = named, nil
		}
		parts = slices.Concat(parts, words(wording[i]), PartsOf(value))
	}
	return append(parts, words(strings.Join(wording[len(values):], "%s"))...)
}

// namingSystemPartition rewords a piece that leads up to the system partition's number. Counts and listings
// leave that partition out, so its number would mean nothing to a reader.
func namingSystemPartition(piece string, next any) (string, bool) {
	if id, ok := next.(keyspace.PartitionID); !ok || id != keyspace.SystemPartition {
		return piece, false
	}
	if before, ok := strings.CutSuffix(piece, "Partition "); ok {
		return before + "The system partition", true
	}
	before, ok := strings.CutSuffix(piece, "partition ")
	return before + "the system partition", ok
}

func (p Parts) text(showKey func(keyspace.Address) string, showVerbatim func(string) string) string {
	var text strings.Builder
	for _, part := range p {
		switch value := string(part.GetValue()); part.GetKind() {
		case peerpb.ReasonPart_KIND_WORDS:
			text.WriteString(value)
		case peerpb.ReasonPart_KIND_KEY:
			text.WriteString(showKey(keyspace.Address(value)))
		default:
			text.WriteString(showVerbatim(value))
		}
	}
	return strings.ToValidUTF8(text.String(), "\ufffd") // gRPC cannot send a string that is not UTF-8
}
