package command

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func valueOf(record view.Record) wire.Reply {
	if !record.Found {
		return wire.Null
	}
	return wire.Bulk(record.Value)
}

func get(env Env, args Args) wire.Reply { return valueOf(env.Get(args[1])) }

func planGet(args Args, _ time.Time) (Plan, bool) {
	return Plan{callsOn(pb.Kind_KIND_GET, args[1:]), func(results []*pb.Result) wire.Reply { return valueOf(view.RecordOf(results[0])) }}, true
}

func mget(env Env, args Args) wire.Reply {
	values := make([]wire.Reply, len(args)-1)
	for i, key := range args[1:] {
		values[i] = valueOf(env.Get(key))
	}
	return wire.Array(values...)
}

func strlen(env Env, args Args) wire.Reply { return wire.Integer(len(env.Get(args[1]).Value)) }

func getDel(env Env, args Args) wire.Reply {
	old := env.Get(args[1])
	if old.Found {
		env.Delete(args[1])
	}
	return valueOf(old)
}

func getSet(env Env, args Args) wire.Reply {
	old := env.Get(args[1])
	env.Set(args[1], args[2], 0)
	return valueOf(old)
}

func getEx(env Env, args Args) wire.Reply {
	var expiry expiryOption
	for rest := args[2:]; len(rest) > 0; {
		var ok bool
		if rest, ok = expiry.parse(rest, "persist"); !ok {
			return ErrSyntax
		}
	}
	expireTime, refusal := expiry.moment("getex", env.Now())
	if refusal.Failed() {
		return refusal
	}
	record := env.Get(args[1])
	if expiry.form != nil || expiry.bare && record.ExpireTime != 0 {
		env.Expire(args[1], expireTime)
	}
	return valueOf(record)
}

func appendTo(env Env, args Args) wire.Reply {
	record := env.Get(args[1])
	length := len(record.Value) + len(args[2])
	if length > operation.MaxValueBytes {
		return errTooLong
	}
	env.Set(args[1], slices.Concat(record.Value, args[2]), record.ExpireTime)
	return wire.Integer(length)
}

func getRange(env Env, args Args) wire.Reply {
	start, startOK := wire.ParseInteger(args[2])
	end, endOK := wire.ParseInteger(args[3])
	if !startOK || !endOK {
		return ErrNotInteger
	}
	value := env.Get(args[1]).Value
	length := int64(len(value))
	if start < 0 && end < 0 && start > end {
		return wire.Bulk("")
	}
	if start < 0 {
		start = max(start+length, 0)
	}
	if end < 0 {
		end = max(end+length, 0)
	}
	if end = min(end, length-1); start > end {
		return wire.Bulk("")
	}
	return wire.Bulk(value[start : end+1])
}

func setRange(env Env, args Args) wire.Reply {
	offset, ok := wire.ParseInteger(args[2])
	if !ok {
		return ErrNotInteger
	}
	if offset < 0 {
		return wire.Error("ERR offset is out of range")
	}
	record, patch := env.Get(args[1]), args[3]
	if len(patch) == 0 {
		return wire.Integer(len(record.Value))
	}
	if offset > int64(operation.MaxValueBytes-len(patch)) {
		return errTooLong
	}
	value := make([]byte, max(len(record.Value), int(offset)+len(patch)))
	copy(value, record.Value)
	copy(value[offset:], patch)
	env.Set(args[1], value, record.ExpireTime)
	return wire.Integer(len(value))
}

func mset(env Env, args Args) wire.Reply {
	if len(args)%2 == 0 {
		return WrongArity("mset")
	}
	for pair := range slices.Chunk(args[1:], 2) {
		env.Set(pair[0], pair[1], 0)
	}
	return wire.OK
}

func planMset(args Args, _ time.Time) (Plan, bool) {
	if len(args)%2 == 0 {
		return Answer(WrongArity("mset")), true
	}
	plan := Answer(wire.OK)
	for pair := range slices.Chunk(args[1:], 2) {
		plan.Calls = append(plan.Calls, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: pair[0], Value: pair[1]})
	}
	return plan, true
}

func msetNX(env Env, args Args) wire.Reply {
	if len(args)%2 == 0 {
		return WrongArity("msetnx")
	}
	for pair := range slices.Chunk(args[1:], 2) {
		if env.Get(pair[0]).Found {
			return wire.Flag(false)
		}
	}
	mset(env, args)
	return wire.Flag(true)
}
