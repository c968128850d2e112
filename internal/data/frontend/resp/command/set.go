package command

import (
	"bytes"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type condition int

const (
	always condition = iota
	ifAbsent
	ifPresent
	ifEqual
)

// setRequest is a SET, or one of its older forms.
type setRequest struct {
	name       string
	key, value []byte
	condition  condition
	// equal is the value that ifEqual asks for.
	equal  []byte
	expiry expiryOption
	// get asks for the old value as the reply, and flag for 1 or 0.
	get, flag bool
}

// setter reads one form of SET. It reports false for a syntax error.
type setter func(Args) (setRequest, bool)

func parseSet(args Args) (r setRequest, ok bool) {
	r = setRequest{name: "set", key: args[1], value: args[2]}
	for rest := args[3:]; len(rest) > 0; {
		switch option := rest[0]; {
		case Is(option, "nx") && (r.condition == always || r.condition == ifAbsent):
			r.condition, rest = ifAbsent, rest[1:]
		case Is(option, "xx") && (r.condition == always || r.condition == ifPresent):
			r.condition, rest = ifPresent, rest[1:]
		case Is(option, "ifeq") && r.condition == always && len(rest) > 1:
			r.condition, r.equal, rest = ifEqual, rest[1], rest[2:]
		case Is(option, "get"):
			r.get, rest = true, rest[1:]
		default:
			if rest, ok = r.expiry.parse(rest, "keepttl"); !ok {
				return r, false
			}
		}
	}
	return r, true
}

func parseSetnx(args Args) (setRequest, bool) {
	return setRequest{key: args[1], value: args[2], condition: ifAbsent, flag: true}, true
}

func parseSetex(args Args) (setRequest, bool) {
	return setRequest{name: "setex", key: args[1], value: args[3], expiry: expiryOption{form: inSeconds, amount: args[2]}}, true
}

func parsePsetex(args Args) (setRequest, bool) {
	return setRequest{name: "psetex", key: args[1], value: args[3], expiry: expiryOption{form: inMillis, amount: args[2]}}, true
}

func (parse setter) read(args Args, now time.Time) (r setRequest, expireTime int64, refusal wire.Reply) {
	r, ok := parse(args)
	if !ok {
		return r, 0, ErrSyntax
	}
	expireTime, refusal = r.expiry.moment(r.name, now)
	return r, expireTime, refusal
}

func (parse setter) run(env Env, args Args) wire.Reply {
	if r, ok := parse(args); ok && r.readsKey() {
		env.Fetch(r.key) // before the time is taken
	}
	r, expireTime, refusal := parse.read(args, env.Now())
	if refusal.Failed() {
		return refusal
	}
	var old view.Record
	if r.readsKey() {
		old = env.Get(r.key)
	}
	if r.expiry.bare {
		expireTime = old.ExpireTime
	}
	met := r.metBy(old)
	if met {
		env.Set(r.key, r.value, expireTime)
	}
	if r.get {
		return valueOf(old)
	}
	return setReply(met, r.flag)
}

func (r setRequest) readsKey() bool { return r.condition != always || r.get || r.expiry.bare }

func (r setRequest) metBy(old view.Record) bool {
	switch r.condition {
	case ifAbsent:
		return !old.Found
	case ifPresent:
		return old.Found
	case ifEqual:
		return old.Found && bytes.Equal(old.Value, r.equal)
	}
	return true
}

func setReply(met, flag bool) wire.Reply {
	switch {
	case flag:
		return wire.Flag(met)
	case met:
		return wire.OK
	}
	return wire.Null
}

func (parse setter) plan(args Args, now time.Time) (Plan, bool) {
	r, expireTime, refusal := parse.read(args, now)
	if refusal.Failed() {
		return Answer(refusal), true
	}
	if r.get || r.condition > ifAbsent || expireTime != 0 && expireTime <= now.UnixNano() {
		return Plan{}, false
	}
	put := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: r.key, Value: r.value, ExpireTime: expireTime}
	if form := r.expiry.form; form != nil && form.relative {
		put.ExpireTime, put.Ttl = 0, ttlUntil(expireTime, now)
	}
	if r.expiry.bare {
		put.ExpireTime = operation.KeepTTL
	}
	if r.condition == ifAbsent {
		put.IfVersion = new(uint64(0))
	}
	// Neither function captures anything, so neither is allocated.
	reply := func(results []*pb.Result) wire.Reply { return setReply(results[0].Code == pb.Code_CODE_OK, false) }
	if r.flag {
		reply = func(results []*pb.Result) wire.Reply { return setReply(results[0].Code == pb.Code_CODE_OK, true) }
	}
	return Plan{[]*peerpb.Op{put}, reply}, true
}
