// Package command holds the Redis commands that work on keys, with Redis's replies and error texts.
// Each can run against a view. The common ones also have a plan: plain calls that do the same without
// a read before the write. The package does no I/O of its own.
package command

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

// The release of Redis that clients are told of, since some choose their commands by it.
const (
	RedisVersion       = "7.2.4"
	RedisVersionNumber = 0x070204
)

// Args is a request: a command's name, and then its arguments.
type Args = [][]byte

// Env is what a command runs against.
type Env struct {
	*view.View
	// Database is the number that SELECT has chosen.
	Database int
	Cursors  Cursors
	// MayFlush, if it is set, fails if the tenant is protected from FLUSHDB.
	MayFlush func() error
}

// Trait is something that callers need to know about a command.
type Trait uint8

// The traits.
const (
	// Writes means that it may change keys.
	Writes Trait = 1 << iota
	// Blind means that, at least without options, it does not read the keys that it writes.
	Blind
	// Lists means that it goes through a tenant's keys.
	Lists
)

// KeyRange says which arguments are keys, as COMMAND does. A negative Last counts from the end.
type KeyRange struct{ First, Last, Step int }

// Spec describes a command.
type Spec struct {
	Name string
	// Arity counts the name too. A negative one is a minimum.
	Arity  int
	Traits Trait
	Keys   KeyRange
}

// Command is a command that works on keys, or needs nothing at all.
type Command struct {
	Spec
	run  func(Env, Args) wire.Reply
	plan planner
}

// Is reports whether the command has a trait.
func (s Spec) Is(trait Trait) bool { return s.Traits&trait != 0 }

// Takes reports whether a request has a number of arguments that the command takes.
func (s Spec) Takes(args Args) bool {
	return len(args) == s.Arity || s.Arity < 0 && len(args) >= -s.Arity
}

// KeysOf returns the keys of a request that the command takes.
func (s Spec) KeysOf(args Args) [][]byte {
	last := s.Keys.Last
	if last < 0 {
		last += len(args)
	}
	switch s.Keys.Step {
	case 0:
		return nil
	case 1:
		return args[s.Keys.First : last+1]
	}
	var keys [][]byte
	for i := s.Keys.First; i <= last; i += s.Keys.Step {
		keys = append(keys, args[i])
	}
	return keys
}

// Run carries out a request that the command takes. The reply means nothing if the view has failed.
func (c *Command) Run(env Env, args Args) wire.Reply {
	keys := c.KeysOf(args)
	if refusal := checkSizes(keys, args); refusal.Failed() {
		return refusal
	}
	if len(keys) > 1 && !c.Is(Blind) {
		env.Fetch(keys...)
	}
	return c.run(env, args)
}

// ValidKey reports whether the store can hold a key.
func ValidKey(key []byte) bool { return len(key) > 0 && len(key) <= operation.MaxKeyBytes }

// CheckKeys returns an error unless the store can hold all of some keys.
func CheckKeys(keys [][]byte) wire.Reply {
	for _, key := range keys {
		if !ValidKey(key) {
			return wire.Errorf("ERR key is %d bytes; it must be 1 to %d", len(key), operation.MaxKeyBytes)
		}
	}
	if len(keys) > view.MaxKeys {
		return wire.Error("ERR " + view.ErrTooManyKeys.Error())
	}
	return wire.OK
}

func checkSizes(keys [][]byte, args Args) wire.Reply {
	for _, arg := range args {
		if len(arg) > operation.MaxValueBytes {
			return errTooLong
		}
	}
	return CheckKeys(keys)
}

// Errors that several commands give.
var (
	ErrSyntax        = wire.Error("ERR syntax error")
	ErrNotInteger    = wire.Error("ERR value is not an integer or out of range")
	ErrReadOnlyToken = wire.Error("NOPERM this token may not write")
	errTooLong       = wire.Error("ERR string exceeds maximum allowed size (1 MiB)")
)

// WrongArity is the error for a request with too few or too many arguments.
func WrongArity(name string) wire.Reply {
	return wire.Errorf("ERR wrong number of arguments for '%s' command", name)
}

// Unknown is the error for a request that names no command.
func Unknown(args Args) wire.Reply {
	const quotedBytes = 128
	var quoted strings.Builder
	for _, arg := range args[1:] {
		if arg, _, _ = bytes.Cut(arg, []byte{0}); quoted.Len() < quotedBytes {
			fmt.Fprintf(&quoted, "'%s' ", arg[:min(len(arg), quotedBytes-quoted.Len())])
		}
	}
	return wire.Errorf("ERR unknown command '%.128s', with args beginning with: %s(Heatsink has strings only)", args[0], &quoted)
}

// Is reports whether an argument is a word, in any case.
func Is(arg []byte, word string) bool {
	return len(arg) == len(word) && bytes.EqualFold(arg, []byte(word))
}

// Find looks a name up, in any case, in a table whose names are in lower case.
func Find[T any](table map[string]*T, name []byte) *T {
	var lower [16]byte
	if len(name) > len(lower) {
		return nil
	}
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		lower[i] = c
	}
	return table[string(lower[:len(name)])]
}
