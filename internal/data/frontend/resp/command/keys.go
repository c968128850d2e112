package command

import (
	"bytes"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var errNoSuchKey = wire.Error("ERR no such key")

func del(env Env, args Args) wire.Reply {
	deleted := 0
	for _, key := range args[1:] {
		if env.Get(key).Found {
			env.Delete(key)
			deleted++
		}
	}
	return wire.Integer(deleted)
}

func planDel(args Args, _ time.Time) (Plan, bool) {
	return Plan{callsOn(pb.Kind_KIND_DELETE, args[1:]), countFound}, true
}

func exists(env Env, args Args) wire.Reply {
	found := 0
	for _, key := range args[1:] {
		if env.Get(key).Found {
			found++
		}
	}
	return wire.Integer(found)
}

func typeOf(env Env, args Args) wire.Reply {
	if env.Get(args[1]).Found {
		return wire.Status("string")
	}
	return wire.Status("none")
}

func rename(env Env, args Args) wire.Reply {
	record := env.Get(args[1])
	if !record.Found {
		return errNoSuchKey
	}
	if !bytes.Equal(args[1], args[2]) {
		env.Delete(args[1])
		env.Set(args[2], record.Value, record.ExpireTime)
	}
	return wire.OK
}

func renameNX(env Env, args Args) wire.Reply {
	if !env.Get(args[1]).Found {
		return errNoSuchKey
	}
	free := !env.Get(args[2]).Found
	if free {
		rename(env, args)
	}
	return wire.Flag(free)
}

// ParseDatabase reads the number of a database.
func ParseDatabase(arg []byte) (database int, refusal wire.Reply) {
	switch n, ok := wire.ParseInteger(arg); {
	case !ok:
		return 0, ErrNotInteger
	case n < 0 || n >= keyspace.Databases:
		return 0, wire.Error("ERR DB index is out of range")
	default:
		return int(n), wire.OK
	}
}

// ParseCopy reads the options of a COPY that is made in a database.
func ParseCopy(args Args, from int) (to int, replace bool, refusal wire.Reply) {
	to = from
	for rest := args[3:]; len(rest) > 0; rest = rest[1:] {
		switch {
		case Is(rest[0], "replace"):
			replace = true
		case Is(rest[0], "db") && len(rest) > 1:
			rest = rest[1:]
			if to, refusal = ParseDatabase(rest[0]); refusal.Failed() {
				return from, false, refusal
			}
		default:
			return from, false, ErrSyntax
		}
	}
	return to, replace, wire.OK
}

func copyKey(env Env, args Args) wire.Reply {
	switch to, replace, refusal := ParseCopy(args, env.Database); {
	case refusal.Failed():
		return refusal
	case to != env.Database:
		return wire.Error("ERR a transaction or script cannot copy to another database")
	case bytes.Equal(args[1], args[2]):
		return wire.Error("ERR source and destination objects are the same")
	case !env.Get(args[1]).Found, !replace && env.Get(args[2]).Found:
		return wire.Flag(false)
	}
	record := env.Get(args[1])
	env.Set(args[2], record.Value, record.ExpireTime)
	return wire.Flag(true)
}
