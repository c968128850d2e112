package script

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
)

// The language and its library are compared with a real server in internal/tests/e2e.

// smallEngine gives a script 4 MiB, and all the time that a slow machine needs.
func smallEngine() *Engine {
	e := NewEngine(64 << 20)
	e.timeLimit = time.Minute
	return e
}

func run(t *testing.T, e *Engine, source string) (wire.Reply, error) {
	t.Helper()
	compiled, err := Compile([]byte(source))
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	v := view.New(view.Store{Context: t.Context(), Cluster: new(resptest.Memory)}, func() time.Time { return time.Unix(1e9, 0) })
	return e.Run(t.Context(), command.Env{View: v}, Call{Script: compiled, Keys: [][]byte{[]byte("k")}}), v.Err()
}

func TestScriptsOnOneEngine(t *testing.T) {
	e := smallEngine()
	for _, c := range [][2]string{
		{"return redis.call('incrby', KEYS[1], 2)", ":2"},
		{"local a, b = 1, 2 a, b = b, a return {a, b}", "[:2 :1]"},
		{"local function f(x) x = x .. x x = x and x:upper() return x end return f('a')", "AA"},
		{"#!lua flags=no-writes\nreturn redis.pcall('del', 'k')", "-ERR Write commands are not allowed from read-only scripts."},
		{"local function f() return f() end f()", "-ERR user_script:1: stack overflow..."},
		{"local t = {} t[1] = t return cjson.encode(t)", "-ERR user_script:1: Cannot serialise, excessive nesting..."},
		{"return #cjson.decode(('['):rep(5000))", "-ERR user_script:1: Found too many nested..."},
		{"local function f(a, ...) local b return {a, select('#', ...), b == nil, ...} end return f(1, 2, 3)", "[:1 :2 :1 :2 :3]"},
		{"local function f(...) return arg end return f(1)", "-ERR user_script:1: Script attempted to access nonexistent global variable 'arg'..."},
		// Garbage does not count against the memory.
		{"local s for i = 1, 100 do s = ('x'):rep(2^20) .. i end return #s", ":1048579"},
		{"local t = {} for i = 1, 20000 do t[#t + 1] = i end return #t", ":20000"},
		// Nothing lasts from one script to the next.
		{"KEYS[1] = 'changed'", "nil"},
		{"left = 1", "-ERR user_script:1: Attempt to modify a readonly table..."},
		{"rawset(redis, 'left', 1)", "-ERR user_script:1: Attempt to modify a readonly table..."},
		{"table.insert(math, 1)", "-ERR user_script:1: Attempt to modify a readonly table..."},
		{"return {getmetatable(''), getmetatable(_G), KEYS[1], redis.left, math[1]}", "[nil nil k]"},
	} {
		if got, err := run(t, e, c[0]); err != nil || !resptest.Fits(got, c[1]) {
			t.Errorf("%s gave %.200s (%v); want %s", c[0], resptest.Show(got), err, c[1])
		}
	}
	for name := range strings.FieldsSeq("io os debug package require dofile loadfile load loadstring print getfenv setfenv collectgarbage coroutine left") {
		if got, _ := run(t, e, "return "+name); !strings.Contains(string(got.Text), "nonexistent global variable '"+name+"'") {
			t.Errorf("%s gave %s", name, got)
		}
	}
}

func TestAnErrorNamesItsLine(t *testing.T) {
	const source = "local x = 1\nreturn redis.call('incrby', 'k', 'x')"
	want := "ERR value is not an integer or out of range script: " + string(Digest([]byte(source))) + ", on @user_script:2."
	if got, _ := run(t, smallEngine(), source); string(got.Text) != want {
		t.Errorf("got %s; want %s", got.Text, want)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	t.Parallel()
	e := smallEngine()
	for _, source := range []string{
		"return ('x'):rep(2^31)",
		"local s = 'x' while true do s = s .. s end",
		"local s = 'x' while true do pcall(function() s = s .. s end) end",
		"local t = {} while true do t[#t + 1] = {} end",
		"local t while true do t = {next = t} end",
		"local f while true do local g = f f = function() return g end end",
		"local t = {} while true do local u = {} u[1e6] = 1 t[#t + 1] = u end",
		"local t = {} while true do t[#t + 1] = {[1e6] = 1} end",
		"local t = {1} for i = 1, 9999 do t[i] = i end while true do KEYS[#KEYS + 1] = {unpack(t)} end",
		"local function f(...) f(('x'):rep(2^20), ...) end f()",
		"local s, t = ('x'):rep(2^20), {} for i = 1, 1e4 do t[i] = s end return table.concat(t)",
		"local s = ('x'):rep(2^20) return s:gsub('.', s)",
		"local t = {} for i = 1, 60 do t = {t, t} end return t",
		"local t = {('x'):rep(1000)} for i = 1, 60 do t = {t, t} end return cjson.encode(t)",
		"local s, t = ('x'):rep(2^20), {} for i = 1, 64 do local _, e = pcall(error, s) t[i] = e end",
		"local s, t = ('x'):rep(2^20), {} for i = 1, 64 do local _, e = pcall(function() return (nil)[s] end) t[i] = e end",
		"local s, t = ('x'):rep(2^20), {} for i = 1, 64 do xpcall(function() error(s) end, function(e) t[i] = e end) end",
		"return cjson.decode('[' .. ('{},'):rep(1e5) .. '1]')",
	} {
		if _, err := run(t, e, source); err == nil || !strings.Contains(err.Error(), "more than 4 MiB of memory") {
			t.Errorf("%s ended with %v", source, err)
		}
	}
}

func TestAScriptEndsWithItsTime(t *testing.T) {
	t.Parallel()
	for _, source := range []string{
		"while true do end",
		"while true do pcall(function() while true do end end) end",
		"return ('a'):rep(100):find(('a*'):rep(50) .. 'b')",
	} {
		e := smallEngine()
		e.timeLimit = 20 * time.Millisecond
		if _, err := run(t, e, source); !errors.Is(err, errTooSlow) {
			t.Errorf("%s ended with %v", source, err)
		}
	}
}

func TestKeysAreBounded(t *testing.T) {
	e := smallEngine()
	e.memoryBytes = maxMemoryBytes
	if _, err := run(t, e, "for i = 0, 1e4 do redis.pcall('set', i, 1) end"); !errors.Is(err, view.ErrTooManyKeys) {
		t.Errorf("it ended with %v", err)
	}
}

func TestSourcesThatDoNotCompile(t *testing.T) {
	for source, want := range map[string]string{
		"return (":                 "Error compiling script (new function): user_script",
		"#!js\n":                   "Unexpected engine",
		"#!lua flags=x\n":          "Unexpected flag",
		strings.Repeat(" ", 1<<20): "the limit is 131072",
		"return " + strings.Repeat("{", 5000) + strings.Repeat("}", 5000): "too many syntax levels",
	} {
		if _, err := Compile([]byte(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gave %v; want %s", source, err, want)
		}
	}
}
