//go:build system

package e2e

import (
	"crypto/tls"
	"io"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
)

func TestTheRedisPortHasTheNodesTokensAndLimits(t *testing.T) {
	t.Parallel()
	address := freeAddress(t)
	c := startLocked(t, 1, "--resp", address)
	dial := func(credentials rpc.Credentials) *resptest.Conn {
		conn, err := tls.Dial("tcp", address, credentials.TLS)
		c.check(err)
		return resptest.Over(t, conn)
	}
	writer, reader := c.token("writer", "--write", "shop"), c.token("reader", "--read", "shop", "--read", "blog")

	plain := resptest.Dial(t, address)
	_, _ = io.WriteString(plain, "PING\r\n")
	plain.WantClosed()
	guest := dial(c.bearing(""))
	guest.Want("PING", "-NOAUTH Authentication required.", "HELLO 3", "-NOAUTH...", "AUTH wrong", "-WRONGPASS...", "AUTH blog "+writer, "-WRONGPASS...",
		"SET k "+strings.Repeat("x", 17<<10), "-ERR Protocol error: unauthenticated bulk length")
	guest.WantClosed()

	shop := dial(c.bearing(""))
	shop.Want("HELLO 3 AUTH default "+writer, "[server redis...", "SET k zero", "+OK", "SELECT 2", "+OK", "SET k two", "+OK", "RESET", "+RESET", "GET k", "-NOAUTH...",
		"AUTH "+writer, "+OK", "GET k", "zero")
	if got := c.withToken(writer).ok("get", "--tenant", "shop:2", "k"); strings.TrimSpace(got) != "two" {
		t.Errorf("kvctl reads %q", got)
	}
	dial(c.bearing("")).Want("AUTH "+reader, "+OK", "GET k", "-NOPERM...", "EVAL 'return 1' 0", "-NOPERM...", "AUTH shop "+reader, "+OK", "DEL k", "-NOPERM...",
		"FLUSHALL", "-NOPERM...", "SCRIPT FLUSH", "-NOPERM...", `EVAL "redis.call('del', 'k')" 0`, "-NOPERM...", `EVAL "return redis.call('get', 'k')" 0`, "zero")
	dial(c.holding(c.folder.Admin())).Want("SET k default", "+OK")

	shop.Want("FLUSHALL", "+OK", "SELECT 7", "+OK", "SET k v", "+OK")
	if usage := awaitText(t, func() string { return c.ok("tenant", "usage") }, "shop:7"); strings.Contains(usage, "shop:9") {
		t.Errorf("FLUSHALL has made tenants of unused databases:\n%s", usage)
	}

	c.ok("limit", "set", "--tenant", "shop", "--ops", "5")
	shop.Want("SELECT 3", "+OK")
	for _, command := range [][]string{{"GET", "k"}, {"EVAL", "return 1", "1", "k"}} {
		eventually(t, "the limit refuses "+command[0], func() bool {
			for range 20 {
				if resptest.Fits(shop.Do(command...), "-THROTTLED...") {
					return true
				}
			}
			return false
		})
	}
	c.ok("token", "revoke", "writer")
	shop.WantClosed()
}
