// Package wire reads and writes RESP2 and RESP3, the formats of the Redis protocol. It knows no
// commands. Whatever it reads is bounded, and takes memory only as its bytes arrive.
package wire

import (
	"fmt"
	"math"
	"strconv"
)

// Protocol is the version of RESP that a connection speaks.
type Protocol int

// The protocols.
const (
	RESP2 Protocol = 2
	RESP3 Protocol = 3
)

// Kind is the type of a reply. Its value is the reply's first byte in RESP3.
type Kind byte

// The kinds. RESP2 has only the first five, and writes the others as one of those.
const (
	KindStatus   Kind = '+'
	KindError    Kind = '-'
	KindInteger  Kind = ':'
	KindBulk     Kind = '$'
	KindArray    Kind = '*'
	KindNull     Kind = '_'
	KindBoolean  Kind = '#'
	KindDouble   Kind = ','
	KindMap      Kind = '%'
	KindSet      Kind = '~'
	KindVerbatim Kind = '='
	// KindNullArray is a null that RESP2 writes as an array.
	KindNullArray Kind = 'N'
)

// Reply is what a command answers.
type Reply struct {
	Kind Kind
	// Number is an integer's value, or 1 for true.
	Number int64
	Text   []byte
	// Items holds a map's keys and values in turn.
	Items []Reply
}

// Replies that many commands give.
var (
	OK        = Status("OK")
	Null      = Reply{Kind: KindNull}
	NullArray = Reply{Kind: KindNullArray}
)

// Status returns a short text that is not an error.
func Status(text string) Reply { return Reply{Kind: KindStatus, Text: []byte(text)} }

// Error returns an error, whose first word is its code.
func Error(text string) Reply { return Reply{Kind: KindError, Text: []byte(text)} }

// Errorf is Error with a format.
func Errorf(format string, args ...any) Reply { return Error(fmt.Sprintf(format, args...)) }

// Integer returns a number.
func Integer[N int | int64](n N) Reply { return Reply{Kind: KindInteger, Number: int64(n)} }

// Flag returns the integer 1 or 0.
func Flag(set bool) Reply {
	if set {
		return Integer(1)
	}
	return Integer(0)
}

// Bulk returns a string of any bytes.
func Bulk[T string | []byte](text T) Reply { return Reply{Kind: KindBulk, Text: []byte(text)} }

// Verbatim returns plain text that is meant for people.
func Verbatim(text string) Reply { return Reply{Kind: KindVerbatim, Text: []byte(text)} }

// Double returns a floating-point number.
func Double(f float64) Reply {
	text := strconv.FormatFloat(f, 'g', -1, 64)
	switch {
	case math.IsNaN(f):
		text = "nan"
	case math.IsInf(f, 1):
		text = "inf"
	case math.IsInf(f, -1):
		text = "-inf"
	case f == math.Trunc(f) && math.Abs(f) < 1e17:
		text = strconv.FormatFloat(f, 'f', -1, 64)
	}
	return Reply{Kind: KindDouble, Text: []byte(text)}
}

// Array returns a list.
func Array(items ...Reply) Reply { return Reply{Kind: KindArray, Items: items} }

// Bulks returns a list of strings.
func Bulks[T string | []byte](texts []T) Reply {
	items := make([]Reply, len(texts))
	for i, text := range texts {
		items[i] = Bulk(text)
	}
	return Array(items...)
}

// Map returns a map of keys and values, which are given in turn.
func Map(pairs ...Reply) Reply { return Reply{Kind: KindMap, Items: pairs} }

// Failed reports whether the reply is an error.
func (r Reply) Failed() bool { return r.Kind == KindError }

// Append encodes the reply at the end of out.
func (r Reply) Append(out []byte, p Protocol) []byte {
	kind := r.Kind
	if p == RESP2 {
		switch kind {
		case KindNull:
			return append(out, "$-1\r\n"...)
		case KindNullArray:
			return append(out, "*-1\r\n"...)
		case KindBoolean:
			kind = KindInteger
		case KindDouble, KindVerbatim:
			kind = KindBulk
		case KindMap, KindSet:
			kind = KindArray
		}
	}
	switch kind {
	case KindStatus, KindError, KindDouble:
		return appendLine(append(out, byte(kind)), r.Text)
	case KindInteger:
		return AppendHeader(out, kind, r.Number)
	case KindBulk:
		return append(append(AppendHeader(out, kind, int64(len(r.Text))), r.Text...), "\r\n"...)
	case KindVerbatim:
		const format = "txt:"
		return append(append(append(AppendHeader(out, kind, int64(len(format)+len(r.Text))), format...), r.Text...), "\r\n"...)
	case KindBoolean:
		return append(out, '#', "ft"[r.Number], '\r', '\n')
	case KindNull, KindNullArray:
		return append(out, "_\r\n"...)
	case KindMap:
		out = AppendHeader(out, kind, int64(len(r.Items)/2))
	default:
		out = AppendHeader(out, kind, int64(len(r.Items)))
	}
	for _, item := range r.Items {
		out = item.Append(out, p)
	}
	return out
}

// AppendHeader encodes a kind and its number or length.
func AppendHeader(out []byte, kind Kind, n int64) []byte {
	return append(strconv.AppendInt(append(out, byte(kind)), n, 10), "\r\n"...)
}

// appendLine turns line breaks into spaces, since a text that quotes a client's could otherwise forge a reply.
func appendLine(out, text []byte) []byte {
	for _, c := range text {
		if c == '\r' || c == '\n' {
			c = ' '
		}
		out = append(out, c)
	}
	return append(out, "\r\n"...)
}

// Bytes returns at least the length of the reply's encoding.
func (r Reply) Bytes() int {
	const framingBytes = 24
	bytes := framingBytes + len(r.Text)
	for _, item := range r.Items {
		bytes += item.Bytes()
	}
	return bytes
}

// String shows the reply as RESP3 has it.
func (r Reply) String() string { return string(r.Append(nil, RESP3)) }
