//go:build system

package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
)

// startValkey returns the address of a valkey-server that is killed when the test ends.
func startValkey(t *testing.T, flags ...string) string {
	t.Helper()
	address := freeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	server := exec.CommandContext(t.Context(), "valkey-server", append([]string{"--bind", host, "--port", port, "--save", "", "--dir", t.TempDir()}, flags...)...)
	if err := server.Start(); err != nil {
		t.Fatalf("%v; .ci/run installs it", err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // it was killed
	eventually(t, "valkey-server listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return address
}

// startRESPCluster returns a healthy cluster, and each node's address for Redis clients.
func startRESPCluster(t *testing.T, size int) (c *cluster, addresses []string) {
	t.Helper()
	c = newCluster(t, size)
	for _, node := range c.nodes {
		addresses = append(addresses, freeAddress(t))
		node.flags = append(node.flags, "--resp", addresses[len(addresses)-1])
	}
	c.start()
	return c, addresses
}

func TestRepliesAreValkeys(t *testing.T) {
	t.Parallel()
	c, nodes := startRESPCluster(t, 3)
	c.ok("partition", "split", "c")
	c.ok("partition", "split", "k")
	valkey := startValkey(t)
	seed, err := strconv.ParseUint(os.Getenv("RAPID_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Logf("RAPID_SEED=%d", seed)
	scripts, err := os.ReadFile("testdata/redis/scripts.lua")
	if err != nil {
		t.Fatal(err)
	}
	g := generator{Rand: rand.New(rand.NewPCG(seed, 0)), began: time.Now()}
	for i, node := range nodes {
		pair := compared{t, resptest.Dial(t, valkey), resptest.Dial(t, node)}
		for _, conn := range []*resptest.Conn{pair.valkey, pair.heatsink} {
			conn.Do("HELLO", strconv.Itoa(2+i%2))
		}
		for script := range strings.Lines(string(scripts)) {
			pair.send([]string{"EVAL", script, "2", "a", "z", "3", "x y"})
		}
		for range 300 {
			if pair.send(g.pipeline()...); t.Failed() {
				return
			}
		}
	}
}

type compared struct {
	t                *testing.T
	valkey, heatsink *resptest.Conn
}

func (c compared) send(commands ...[]string) {
	want, wantErr := c.valkey.Pipeline(commands...)
	got, err := c.heatsink.Pipeline(commands...)
	if err := cmp.Or(wantErr, err); err != nil {
		c.t.Fatalf("%q: %v", commands, err)
	}
	var queued [][]string
	for i, args := range commands {
		if string(want[i].Text) == "QUEUED" {
			queued = append(queued, args)
		}
		same := alike(args, got[i], want[i])
		if args[0] == "EXEC" && len(got[i].Items) > 0 && len(got[i].Items) == len(want[i].Items) {
			same, queued = true, queued[len(queued)-len(want[i].Items):]
			for j := range want[i].Items {
				same = same && alike(queued[j], got[i].Items[j], want[i].Items[j])
			}
		}
		if !same {
			c.t.Errorf("%q gave %q, and Valkey %q, after %q", args, got[i], want[i], commands[:i])
		}
	}
}

// alike allows for the time between the two replies, for the order of keys, and for the wording of a script's failure.
func alike(args []string, got, want wire.Reply) bool {
	switch name := args[0]; {
	case got.Kind != want.Kind:
		return false
	case got.Failed() && name == "EVAL" && bytes.Contains(want.Text, []byte("script")):
		return strings.Fields(string(got.Text))[0] == strings.Fields(string(want.Text))[0]
	case got.Failed():
		return strings.TrimSuffix(string(got.Text), "(Heatsink has strings only)") == string(want.Text)
	case name == "KEYS":
		for _, keys := range [][]wire.Reply{got.Items, want.Items} {
			slices.SortFunc(keys, func(a, b wire.Reply) int { return bytes.Compare(a.Text, b.Text) })
		}
	case want.Number > 0 && (strings.HasSuffix(name, "TTL") || strings.HasSuffix(name, "EXPIRETIME")):
		slack := int64(expiryStep / 2)
		if name[0] == 'P' {
			slack *= 1000
		}
		return max(got.Number-want.Number, want.Number-got.Number) < slack
	}
	return got.String() == want.String()
}

// Any two expiries that a generator gives are at least about expiryStep seconds apart, so their order does not depend on timing.
const expiryStep = 600

type generator struct {
	*rand.Rand
	began    time.Time
	expiries int
}

// In a template, each lower-case word is replaced, and a word with a question mark is there now and then.
var templates = strings.Split(`APPEND key value,DECR key,DECRBY key number,GET key,GET key,GETDEL key,GETEX key ?expiry ?PERSIST,GETRANGE key offset offset,`+
	`GETSET key value,INCR key,INCR key,INCRBY key number,INCRBYFLOAT key float,MGET key ?key ?key,MSET key value key value,MSETNX key value key value,`+
	`PSETEX key millis value,SET key value,SET key value ?NX ?XX ?GET ?expiry ?KEEPTTL,SET key value ?NX expiry,SET key value IFEQ value ?GET,SETEX key seconds value,`+
	`SETNX key value,SETRANGE key offset value,STRLEN key,SUBSTR key offset offset,COPY key key ?REPLACE,DBSIZE,DEL key ?key,EXISTS key ?key ?key,`+
	`EXPIRE key seconds ?flag ?flag,EXPIREAT key second ?flag,EXPIRETIME key,KEYS pattern,PERSIST key,PEXPIRE key millis ?flag,PEXPIREAT key milli ?flag,`+
	`PEXPIRETIME key,PTTL key,RENAME key key,RENAMENX key key,TOUCH key ?key,TTL key,TYPE key,UNLINK key ?key,PING ?value,ECHO value,EVAL script 2 key key value`, ",")

// These are used only outside MULTI. Valkey's releases differ in what MULTI and WATCH do inside it.
var outerTemplates = strings.Split(`SELECT database,COPY key key DB database ?REPLACE,FLUSHDB ?ASYNC,FLUSHALL,EXEC,DISCARD,NOSUCH key value`, ",")

var words = map[string][]string{
	"key":      {"a", "b", "c", "dd", "k", "z:1"},
	"value":    {"", "0", "1", "-5", "10", "007", "+1", " 1", "1.5", "9223372036854775807", "-9223372036854775808", "text", "a\r\n\x00\xff"},
	"number":   {"0", "1", "-3", "100", "9223372036854775807", "-9223372036854775808", "1.0", "x", "01"},
	"float":    {"0.5", "-1.25", "3", "2e3", ".25", "inf", "nan", "x", "1 ", ""},
	"offset":   {"0", "1", "2", "7", "-1", "-2", "-100", "x"},
	"flag":     {"NX", "XX", "GT", "LT", "gt", "other"},
	"pattern":  {"*", "?", "d*", "[a-c]", "[^a]*", "*:?", `\a`, "z:[0-9", "*d"},
	"database": {"0", "0", "0", "1", "15", "16", "-1"},
	"script": {
		"return redis.call('set', KEYS[1], ARGV[1], 'nx')",
		"local v = redis.call('get', KEYS[1]) if v then redis.call('set', KEYS[2], v .. ARGV[1]) end return v",
		"redis.call('set', KEYS[1], ARGV[1]) return redis.call('incr', KEYS[2])",
		"if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1], 'dd') end return 0",
	},
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) pipeline() (commands [][]string) {
	for range 1 + g.IntN(3)*g.IntN(6) {
		switch g.IntN(20) {
		case 0:
			commands = append(commands, g.command(outerTemplates))
		case 1, 2:
			if g.IntN(2) == 0 { // Valkey also notices a key that came and went, or a write that changed nothing
				commands = append(commands, g.command([]string{"WATCH key key"}), g.command([]string{"SET key value", "GET key", "DEL key", "UNWATCH"}))
			}
			commands = append(commands, []string{"MULTI"})
			for range g.IntN(5) {
				commands = append(commands, g.command(templates))
			}
			commands = append(commands, []string{g.pick("EXEC", "EXEC", "EXEC", "DISCARD")})
		default:
			commands = append(commands, g.command(templates))
		}
	}
	return commands
}

func (g *generator) command(from []string) (args []string) {
	for word := range strings.FieldsSeq(g.pick(from...)) {
		if word, optional := strings.CutPrefix(word, "?"); !optional || g.IntN(3) == 0 {
			args = append(args, g.expand(word)...)
		}
	}
	if len(args) > 1 && g.IntN(40) == 0 {
		return args[:len(args)-1]
	}
	return args
}

func (g *generator) expand(word string) []string {
	if choices := words[word]; choices != nil {
		return []string{g.pick(choices...)}
	}
	switch word {
	case "expiry":
		option := g.pick("EX", "PX", "EXAT", "PXAT")
		return append([]string{option}, g.expand(map[string]string{"EX": "seconds", "PX": "millis", "EXAT": "second", "PXAT": "milli"}[option])...)
	case "seconds", "millis", "second", "milli":
		if g.IntN(6) == 0 {
			return []string{g.pick("0", "-1", "x")}
		}
		g.expiries++
		amount := int64(1+g.expiries*7919%100003) * expiryStep // no two are the same
		if !strings.HasSuffix(word, "s") {
			amount += g.began.Unix()
		}
		if word[0] == 'm' {
			amount *= 1000
		}
		return []string{fmt.Sprint(amount)}
	}
	return []string{word}
}
