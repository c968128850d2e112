package wire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
)

const (
	bufferBytes  = 16 << 10
	maxLineBytes = 64 << 10
	// A request that declares more than this is taken for garbage, as Redis does.
	maxDeclaredBytes = 512 << 20
	// MaxRequestBytes bounds what is kept of one request.
	MaxRequestBytes = 8 << 20
	// ArgumentBytes is what each argument counts for beyond its length.
	ArgumentBytes = 32

	maxNameBytes = 32

	guestArguments     = 10
	guestArgumentBytes = 16 << 10
)

// ProtocolError says that the input is not RESP, so nothing after it can be understood.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// After either of these errors, the request has been skipped and the next can be read.
var (
	ErrTooLarge = errors.New("the request is larger than 8 MiB")
	ErrNoRoom   = errors.New("the node has no room for the request")
)

// ErrHTTP means that the input is an HTTP request. Nothing after it may be carried out.
var ErrHTTP = errors.New("the request is HTTP")

var httpLine = regexp.MustCompile(`^(?i:post |host:)|^(GET|HEAD|PUT|DELETE|OPTIONS|PATCH|CONNECT|TRACE|PRI) \S+ HTTP/\d`)

// Reader reads requests or replies.
type Reader struct {
	// Guest allows only small requests. It is for clients that have yet to authenticate.
	Guest bool
	// Reserve, if it is set, is asked before a request takes more memory, and may refuse.
	Reserve func(bytes int) bool

	in *bufio.Reader
	// keptBytes is the size of the request so far. Once skipping is set, the rest of it is dropped.
	keptBytes int
	skipping  error
	// name is the request's first argument, if that is short.
	name []byte
}

// NewReader returns a reader that reads from its source only when it has no whole request left.
func NewReader(source io.Reader) *Reader {
	return &Reader{in: bufio.NewReaderSize(source, bufferBytes)}
}

// Request returns the arguments of the next request, which belong to the caller. An empty request has none.
func (r *Reader) Request() ([][]byte, error) {
	r.keptBytes, r.skipping, r.name = 0, nil, nil
	line, err := r.line()
	if err != nil {
		return nil, err
	}
	if len(line) == 0 || line[0] != '*' {
		return r.inline(line)
	}
	count, ok := ParseInteger(line[1:])
	switch {
	case !ok || count > math.MaxInt32:
		return nil, ProtocolError("invalid multibulk length")
	case r.Guest && count > guestArguments:
		return nil, ProtocolError("unauthenticated multibulk length")
	}
	args := make([][]byte, 0, min(max(count, 0), 8))
	for i := range count {
		arg, err := r.argument()
		if err != nil {
			return nil, err
		}
		if i == 0 {
			r.noteName(arg)
		}
		if args = append(args, arg); r.skipping != nil {
			args = nil
		}
	}
	return args, r.skipping
}

func (r *Reader) noteName(first []byte) {
	if len(first) <= maxNameBytes {
		r.name = first
	}
}

// Skipped returns the command's name after ErrTooLarge or ErrNoRoom, or nil if that was lost too.
func (r *Reader) Skipped() []byte { return r.name }

func (r *Reader) inline(line []byte) ([][]byte, error) {
	args, ok := SplitInline(line)
	if len(args) > 0 {
		r.noteName(args[0])
	}
	switch {
	case httpLine.Match(line):
		return nil, ErrHTTP
	case !ok:
		return nil, ProtocolError("unbalanced quotes in request")
	case r.Guest && len(args) > guestArguments:
		return nil, ProtocolError("unauthenticated multibulk length")
	case !r.keep(len(line) + len(args)*ArgumentBytes):
		return nil, r.skipping
	}
	return args, nil
}

func (r *Reader) argument() ([]byte, error) {
	line, err := r.line()
	if err != nil {
		return nil, err
	}
	if len(line) == 0 || line[0] != '$' {
		return nil, ProtocolError(fmt.Sprintf("expected '$', got '%s'", line[:min(len(line), 1)]))
	}
	length, ok := ParseInteger(line[1:])
	switch {
	case !ok || length < 0 || length > maxDeclaredBytes:
		return nil, ProtocolError("invalid bulk length")
	case r.Guest && length > guestArgumentBytes:
		return nil, ProtocolError("unauthenticated bulk length")
	}
	return r.bulk(int(length))
}

// bulk reads a string and the line break after it. Its memory at most doubles with each step, so it stays
// in proportion to what has arrived.
func (r *Reader) bulk(length int) (text []byte, err error) {
	if r.keptBytes+length > MaxRequestBytes {
		r.skipping = ErrTooLarge
	}
	for r.keep(ArgumentBytes); len(text) < length; {
		step := min(length-len(text), max(len(text), bufferBytes))
		if !r.keep(step) {
			break
		}
		text = slices.Grow(text, step)[:len(text)+step]
		if _, err := io.ReadFull(r.in, text[len(text)-step:]); err != nil {
			return nil, err
		}
	}
	if _, err := r.in.Discard(length - len(text)); err != nil {
		return nil, err
	}
	if end, err := r.in.Peek(2); err != nil {
		return nil, err
	} else if string(end) != "\r\n" {
		return nil, ProtocolError("invalid CRLF in request")
	}
	_, err = r.in.Discard(2)
	return text, err
}

func (r *Reader) keep(bytes int) bool {
	switch r.keptBytes += bytes; {
	case r.skipping != nil:
	case r.keptBytes > MaxRequestBytes:
		r.skipping = ErrTooLarge
	case r.Reserve != nil && !r.Reserve(bytes):
		r.skipping = ErrNoRoom
	}
	return r.skipping == nil
}

// line returns the next line without its end. It is good until the next read.
func (r *Reader) line() ([]byte, error) {
	line, err := r.in.ReadSlice('\n')
	for err != nil {
		if !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
		if r.Guest || len(line) >= maxLineBytes {
			return nil, ProtocolError("too big inline request")
		}
		var more []byte
		line = bytes.Clone(line)
		more, err = r.in.ReadSlice('\n')
		line = append(line, more...)
	}
	if line = line[:len(line)-1]; len(line) > 0 && line[len(line)-1] == '\r' {
		line = line[:len(line)-1]
	}
	return line, nil
}

// ParseInteger reads a number as Redis does: in decimal, without a plus sign, leading zeros or spaces.
func ParseInteger(text []byte) (int64, bool) {
	digits, negative := text, len(text) > 0 && text[0] == '-'
	if negative {
		digits = text[1:]
	}
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var n uint64
	for _, c := range digits {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= 1<<63
	}
	return int64(n), n <= math.MaxInt64
}
