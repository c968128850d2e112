package command

import (
	"iter"
	"slices"
	"strconv"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

const (
	defaultScanCount = 10
	pageKeys         = operation.DefaultScanItems
	// maxKeysBytes bounds the reply to KEYS, in which each key counts for listedBytes more than its length.
	maxKeysBytes = 64 << 20
	listedBytes  = 96
	// maxPatternBytes bounds the time that matching one key takes.
	maxPatternBytes = operation.MaxKeyBytes
)

var (
	errInvalidCursor = wire.Error("ERR invalid cursor")
	errLongPattern   = wire.Errorf("ERR a pattern may be at most %d bytes", maxPatternBytes)
)

// Cursors keeps the positions of a tenant's scans.
type Cursors interface {
	// Save returns a cursor, which is not 0.
	Save(position []byte) (uint64, error)
	// Load returns nil if the cursor is not known.
	Load(cursor uint64) ([]byte, error)
}

// everyKey yields the keys that begin with a prefix, until the view fails.
func everyKey(env Env, prefix []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for start, more := prefix, true; more; more = start != nil {
			var page [][]byte
			page, start = env.List(start, keyspace.PrefixEnd(prefix), pageKeys)
			for _, key := range page {
				if env.Err() != nil || !yield(key) {
					return
				}
			}
		}
	}
}

func dbSize(env Env, _ Args) wire.Reply {
	count := 0
	for range everyKey(env, nil) {
		count++
	}
	return wire.Integer(count)
}

func keys(env Env, args Args) wire.Reply {
	if len(args[1]) > maxPatternBytes {
		return errLongPattern
	}
	var matches [][]byte
	bytes := 0
	for key := range everyKey(env, literalPrefix(args[1])) {
		if !Matches(args[1], key) {
			continue
		}
		if matches, bytes = append(matches, key), bytes+len(key)+listedBytes; bytes > maxKeysBytes {
			return wire.Error("ERR too many keys match for one reply; use SCAN")
		}
	}
	return wire.Bulks(matches)
}

// CheckFlush checks the arguments of FLUSHDB or FLUSHALL.
func CheckFlush(args Args) wire.Reply {
	if len(args) > 2 || len(args) == 2 && !Is(args[1], "sync") && !Is(args[1], "async") {
		return ErrSyntax
	}
	return wire.OK
}

func flushDB(env Env, args Args) wire.Reply {
	if refusal := CheckFlush(args); refusal.Failed() {
		return refusal
	}
	if env.MayFlush != nil {
		if err := env.MayFlush(); err != nil {
			return wire.Error("ERR " + err.Error())
		}
	}
	for key := range everyKey(env, nil) {
		env.Delete(key)
	}
	return wire.OK
}

type scanRequest struct {
	pattern []byte
	count   int
	// otherType is set if only keys that are not strings are asked for.
	otherType bool
}

var otherTypes = []string{"list", "set", "zset", "hash", "stream"}

func parseScan(options Args) (r scanRequest, refusal wire.Reply) {
	r = scanRequest{pattern: []byte("*"), count: defaultScanCount}
	for option := range slices.Chunk(options, 2) {
		switch name, value := option[0], option[len(option)-1]; {
		case len(option) < 2:
			return r, ErrSyntax
		case Is(name, "match") && len(value) > maxPatternBytes:
			return r, errLongPattern
		case Is(name, "match"):
			r.pattern = value
		case Is(name, "count"):
			count, ok := wire.ParseInteger(value)
			if !ok {
				return r, ErrNotInteger
			}
			if r.count = int(min(count, operation.MaxScanItems-1)); count < 1 {
				return r, ErrSyntax
			}
		case Is(name, "type"):
			if r.otherType = !Is(value, "string"); r.otherType && !slices.ContainsFunc(otherTypes, func(t string) bool { return Is(value, t) }) {
				return r, wire.Errorf("ERR unknown type name '%.128s'", value)
			}
		default:
			return r, ErrSyntax
		}
	}
	return r, wire.OK
}

func scan(env Env, args Args) wire.Reply {
	cursor, err := strconv.ParseUint(string(args[1]), 10, 64)
	if err != nil {
		return errInvalidCursor
	}
	r, refusal := parseScan(args[2:])
	if refusal.Failed() {
		return refusal
	}
	prefix := literalPrefix(r.pattern)
	start := prefix
	if cursor != 0 {
		position, err := env.Cursors.Load(cursor)
		if env.Fail(err); position == nil {
			return errInvalidCursor
		}
		start = []byte(max(string(prefix), string(position)))
	}
	var page [][]byte
	var next []byte
	if !r.otherType {
		page, next = env.List(start, keyspace.PrefixEnd(prefix), r.count)
	}
	if cursor = 0; next != nil {
		cursor, err = env.Cursors.Save(next)
		env.Fail(err)
	}
	page = slices.DeleteFunc(page, func(key []byte) bool { return !Matches(r.pattern, key) })
	return wire.Array(wire.Bulk(strconv.FormatUint(cursor, 10)), wire.Bulks(page))
}
