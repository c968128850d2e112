// Package resptest is a plain client of the Redis protocol for tests, which hides nothing and retries nothing.
// It also has a store in memory, for the tests of commands.
package resptest

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
)

// patience bounds every wait. It is generous, since no test is about speed.
const patience = time.Minute

// Conn is one connection, for one goroutine.
type Conn struct {
	net.Conn
	t      testing.TB
	reader *wire.Reader
}

// Dial returns a connection that is closed when the test ends.
func Dial(t testing.TB, address string) *Conn {
	t.Helper()
	raw, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return Over(t, raw)
}

// Over is Dial for a connection that is open already.
func Over(t testing.TB, raw net.Conn) *Conn {
	t.Cleanup(func() { _ = raw.Close() })
	return &Conn{Conn: raw, t: t, reader: wire.NewReader(raw)}
}

// Split returns the arguments of a command as it is typed.
func Split(line string) []string {
	args, ok := wire.SplitInline([]byte(line))
	if !ok {
		panic("resptest: unbalanced quotes in " + line)
	}
	texts := make([]string, len(args))
	for i, arg := range args {
		texts[i] = string(arg)
	}
	return texts
}

// Next reads one reply.
func (c *Conn) Next() (wire.Reply, error) {
	_ = c.SetReadDeadline(time.Now().Add(patience)) // the read fails too if this does
	return c.reader.Reply()
}

// Pipeline sends all of some commands, and then returns their replies up to any error.
func (c *Conn) Pipeline(commands ...[]string) (replies []wire.Reply, err error) {
	var out []byte
	for _, args := range commands {
		out = wire.AppendRequest(out, args...)
	}
	_ = c.SetWriteDeadline(time.Now().Add(patience))
	if _, err := c.Write(out); err != nil {
		return nil, err
	}
	for range commands {
		reply, err := c.Next()
		if err != nil {
			return replies, err
		}
		replies = append(replies, reply)
	}
	return replies, nil
}

// Do returns a command's reply. If there is none, the test fails and the reply is an error.
func (c *Conn) Do(args ...string) wire.Reply {
	c.t.Helper()
	replies, err := c.Pipeline(args)
	if err != nil {
		c.t.Errorf("%.200q: %v", args, err)
		return wire.Error(err.Error())
	}
	return replies[0]
}

// Want takes pairs of a command as it is typed, and its reply as Show gives it. A wanted reply that ends in "..."
// is only the beginning. The commands are sent as one pipeline.
func (c *Conn) Want(pairs ...string) {
	c.t.Helper()
	var commands [][]string
	for i := 0; i < len(pairs); i += 2 {
		commands = append(commands, Split(pairs[i]))
	}
	replies, err := c.Pipeline(commands...)
	if err != nil {
		c.t.Fatalf("%s: %v", pairs[2*len(replies)], err)
	}
	for i, reply := range replies {
		if !Fits(reply, pairs[2*i+1]) {
			c.t.Errorf("%.200s gave %.300s; want %s", pairs[2*i], Show(reply), pairs[2*i+1])
		}
	}
}

// WantClosed fails the test unless the server closes the connection without another reply.
func (c *Conn) WantClosed() {
	c.t.Helper()
	reply, err := c.Next()
	if timeout, ok := err.(interface{ Timeout() bool }); err == nil || ok && timeout.Timeout() {
		c.t.Errorf("got %s (%v); want the connection closed", Show(reply), err)
	}
}

// Fits reports whether a reply is as Want would have it.
func Fits(reply wire.Reply, want string) bool {
	beginning, partial := strings.CutSuffix(want, "...")
	return Show(reply) == want || partial && strings.HasPrefix(Show(reply), beginning)
}

// Show puts a reply on one line: +OK, -ERR, :1, a string as it is, nil, and [a list].
func Show(reply wire.Reply) string {
	switch reply.Kind {
	case wire.KindBulk, wire.KindVerbatim:
		return string(reply.Text)
	case wire.KindNull, wire.KindNullArray:
		return "nil"
	case wire.KindArray, wire.KindMap, wire.KindSet:
		items := make([]string, len(reply.Items))
		for i, item := range reply.Items {
			items[i] = Show(item)
		}
		return "[" + strings.Join(items, " ") + "]"
	}
	return strings.TrimSpace(reply.String())
}
