package command

import (
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
)

// The replies that are the same as Redis's are compared with a real server in internal/tests/e2e. These are
// the ones that depend on the time or on our own bounds, and the least obvious of the others.
func TestCommands(t *testing.T) {
	const story = `
SET k v EX 10 -> +OK
PTTL k -> :10000
EXPIRETIME k -> :1000000010
PEXPIRE k 1499 GT -> :0
PEXPIRE k 1499 LT -> :1
TTL k -> :1
SET k w KEEPTTL GET -> v
APPEND k x -> :2
RENAME k l -> +OK
PTTL l -> :1499
EXPIREAT l 99999999999 -> :1
TTL l -> :3153600000
EXPIRE l 9223372036854775807 -> -ERR invalid expire time in 'expire' command
GETEX l PXAT 1 -> wx
EXISTS k l -> :0
SET k v EX 0 -> -ERR invalid expire time in 'set' command
SET k v EX 1 PX 1 -> -ERR syntax error
SET "" v -> -ERR key is 0 bytes; it must be 1 to 4096
SETRANGE k 1048575 x -> :1048576
APPEND k x -> -ERR string exceeds maximum allowed size (1 MiB)
SETRANGE k 9223372036854775807 x -> -ERR string exceeds...
INCRBYFLOAT f 0.1 -> 0.1
INCRBYFLOAT f 0.2 -> 0.3
INCRBYFLOAT f 0x10 -> 16.3
INCRBYFLOAT f 1e99999 -> -ERR value is not a valid float
INCRBYFLOAT f -Infinity -> -ERR increment would produce NaN or Infinity
MSET n 007 m 9223372036854775807 -> +OK
INCR n -> -ERR value is not an integer or out of range
INCR m -> -ERR increment or decrement would overflow
COPY m n DB 1 -> -ERR a transaction or script cannot copy to another database
KEYS [k-m] -> [k m]
SCAN 0 TYPE hash -> [0 []]
SCAN x -> -ERR invalid cursor
TIME -> [1000000000 0]
FLUSHDB -> +OK
DBSIZE -> :0`
	env := Env{View: view.New(view.Store{Context: t.Context(), Cluster: new(resptest.Memory)}, func() time.Time { return time.Unix(1e9, 0) })}
	for line := range strings.SplitSeq(strings.TrimSpace(story), "\n") {
		request, want, _ := strings.Cut(line, " -> ")
		args, _ := wire.SplitInline([]byte(request))
		if got := Find(Table, args[0]).Run(env, args); !resptest.Fits(got, want) || env.Err() != nil {
			t.Errorf("%s gave %.100s (%v); want %s", request, resptest.Show(got), env.Err(), want)
		}
	}
}

func TestAnUnknownCommandIsQuotedAsInRedis(t *testing.T) {
	got := Unknown(Args{[]byte("HSET"), []byte("a\x00b"), []byte(strings.Repeat("x", 200)), []byte("left out")})
	if want := "ERR unknown command 'HSET', with args beginning with: 'a' '" + strings.Repeat("x", 124) + "' (Heatsink has strings only)"; string(got.Text) != want {
		t.Errorf("got %s; want %s", got.Text, want)
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, text, prefix string
		matches               bool
	}{
		{"user:*:name", "user:1:2:name", "user:", true},
		{"user:*:name", "user:1:names", "user:", false},
		{`a\*?`, "a*b", "a*", true},
		{"[z-x][^0-9]", "ya", "", true},
		{`[\]]`, "]", "", true},
		{`a\`, `a\`, `a\`, true},
		{strings.Repeat("a*", 100) + "b", strings.Repeat("a", 200), "a", false},
	} {
		if got, prefix := Matches([]byte(c.pattern), []byte(c.text)), literalPrefix([]byte(c.pattern)); got != c.matches || string(prefix) != c.prefix {
			t.Errorf("%q on %q gave %t, with the prefix %q", c.pattern, c.text, got, prefix)
		}
	}
}
