package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
)

// readAll shows each request of an input, or its error, up to one that ends the connection.
func readAll(r *Reader) (shown []string) {
	for {
		args, err := r.Request()
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return shown
		case err == nil:
			shown = append(shown, fmt.Sprintf("%q", args))
		case errors.Is(err, ErrTooLarge), errors.Is(err, ErrNoRoom):
			shown = append(shown, err.Error())
		default:
			return append(shown, err.Error())
		}
	}
}

func TestRequests(t *testing.T) {
	for input, want := range map[string]string{
		"*2\r\n$3\r\nGET\r\n$0\r\n\r\nPING\n":           `["GET" ""] ["PING"]`,
		"*1\r\n$4\r\na\r\nb\r\n*0\r\n*-1\r\n\r\n":       `["a\r\nb"] [] [] []`,
		`set  "a b\x41\n\"" 'it\'s\n' x"y z" ""` + "\n": `["set" "a bA\n\"" "it's\\n" "xy z" ""]`,
		"SET k HTTP/1.1\r\n":                            `["SET" "k" "HTTP/1.1"]`,
		"get \"a\r\n":                                   "Protocol error: unbalanced quotes in request",
		"get \"a\"b\r\n":                                "Protocol error: unbalanced quotes in request",
		"*x\r\n":                                        "Protocol error: invalid multibulk length",
		"*1\r\n:1\r\n":                                  "Protocol error: expected '$', got ':'",
		"*1\r\n$-1\r\n":                                 "Protocol error: invalid bulk length",
		"*1\r\n$536870913\r\n":                          "Protocol error: invalid bulk length",
		"*1\r\n$1\r\nab\r\n":                            "Protocol error: invalid CRLF in request",
		strings.Repeat("a", 100<<10):                    "Protocol error: too big inline request",
		"GET / HTTP/1.1\r\nSET a b\r\n":                 ErrHTTP.Error(),
		"POST /\" HTTP/1.1\r\n":                         ErrHTTP.Error(),
		"host: example\r\n":                             ErrHTTP.Error(),
	} {
		if got := strings.Join(readAll(NewReader(strings.NewReader(input))), " "); got != want {
			t.Errorf("%.60q gave %s; want %s", input, got, want)
		}
	}
}

func TestAGuestMaySendOnlySmallRequests(t *testing.T) {
	for _, input := range []string{"*11\r\n", "*1\r\n$16385\r\n", strings.Repeat("a ", 11) + "\n", strings.Repeat("a", 17<<10) + "\n"} {
		r := NewReader(strings.NewReader(input))
		r.Guest = true
		if _, err := r.Request(); !errors.As(err, new(ProtocolError)) {
			t.Errorf("%.30q gave %v", input, err)
		}
	}
}

func TestADeclaredLengthTakesNoMemory(t *testing.T) {
	for _, input := range []string{"*2000000000\r\n$1\r\na\r\n", "*1\r\n$8000000\r\nabc", "*1\r\n$500000000\r\nabc"} {
		r, reserved := NewReader(strings.NewReader(input)), 0
		r.Reserve = func(bytes int) bool { reserved += bytes; return true }
		if _, err := r.Request(); err == nil || reserved > 2*bufferBytes {
			t.Errorf("%q reserved %d bytes (%v)", input, reserved, err)
		}
	}
}

func TestARequestWithoutRoomIsSkipped(t *testing.T) {
	input := AppendRequest(nil, "SET", strings.Repeat("x", MaxRequestBytes), "PING\r\n")
	input = AppendRequest(input, "SET", strings.Repeat("x", 1<<20), "PING\r\n")
	r := NewReader(bytes.NewReader(AppendRequest(input, "ECHO")))
	r.Reserve = func(bytes int) bool { return bytes < 100<<10 }
	if got, want := readAll(r), []string{ErrTooLarge.Error(), ErrNoRoom.Error(), `["ECHO"]`}; !slices.Equal(got, want) {
		t.Errorf("got %.100q; want %q", got, want)
	}
}

func TestRepliesInBothProtocols(t *testing.T) {
	reply := Array(OK, Error("ERR a\r\n+b"), Integer(-1), Bulk(""), Null, NullArray, Map(Bulk("k"), Double(1.5)), Verbatim("v"), Reply{Kind: KindBoolean, Number: 1})
	for protocol, want := range map[Protocol]string{
		RESP2: "*9 +OK -ERR a  +b :-1 $0  $-1 *-1 *2 $1 k $3 1.5 $1 v :1 ",
		RESP3: "*9 +OK -ERR a  +b :-1 $0  _ _ %1 $1 k ,1.5 =5 txt:v #t ",
	} {
		encoded := reply.Append(nil, protocol)
		if got := strings.ReplaceAll(string(encoded), "\r\n", " "); got != want || len(encoded) > reply.Bytes() {
			t.Errorf("RESP%d has %q; want %q", protocol, got, want)
		}
		if read, err := NewReader(bytes.NewReader(encoded)).Reply(); err != nil || !bytes.Equal(read.Append(nil, protocol), encoded) {
			t.Errorf("RESP%d was read back as %q (%v)", protocol, read, err)
		}
	}
}

func FuzzRequests(f *testing.F) {
	for _, seed := range []string{"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", `set "a\x41" 'b'` + "\n", "*1\r\n$9999999\r\n", "GET / HTTP/1.1\r\n", "-9223372036854775808", "%1\r\n_\r\n=4\r\ntxt:\r\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		whole := readAll(NewReader(bytes.NewReader(input)))
		if piecemeal := readAll(NewReader(iotest.OneByteReader(bytes.NewReader(input)))); !slices.Equal(whole, piecemeal) {
			t.Errorf("at once it is %q, and byte by byte %q", whole, piecemeal)
		}
		r, reserved := NewReader(bytes.NewReader(input)), 0
		r.Reserve = func(bytes int) bool { reserved += bytes; return true }
		args, err := r.Request()
		if reserved > ArgumentBytes*len(input)+2*bufferBytes {
			t.Errorf("%d bytes reserved %d", len(input), reserved)
		}
		if again, againErr := NewReader(bytes.NewReader(AppendRequest(nil, args...))).Request(); err == nil && (againErr != nil || !slices.EqualFunc(args, again, bytes.Equal)) {
			t.Errorf("%q was read back as %q (%v)", args, again, againErr)
		}
		want, err := strconv.ParseInt(string(input), 10, 64)
		if got, ok := ParseInteger(input); ok != (err == nil && strconv.FormatInt(want, 10) == string(input)) || ok && got != want {
			t.Errorf("as a number it is %d (%t)", got, ok)
		}
		if reply, err := NewReader(bytes.NewReader(input)).Reply(); err == nil && len(reply.String()) > reply.Bytes() {
			t.Errorf("the reply %q is said to have %d bytes", reply, reply.Bytes())
		}
	})
}
