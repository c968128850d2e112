package command

import (
	"strconv"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
)

var (
	noKeys   = KeyRange{}
	oneKey   = KeyRange{1, 1, 1}
	twoKeys  = KeyRange{1, 2, 1}
	allKeys  = KeyRange{1, -1, 1}
	keyPairs = KeyRange{1, -1, 2}
)

// Table has every command, by its name.
var Table = byName([]*Command{
	{Spec{"append", 3, Writes, oneKey}, appendTo, nil},
	{Spec{"decr", 2, Writes, oneKey}, counter(-1).run, counter(-1).plan},
	{Spec{"decrby", 3, Writes, oneKey}, counter(-1).run, counter(-1).plan},
	{Spec{"get", 2, 0, oneKey}, get, planGet},
	{Spec{"getdel", 2, Writes, oneKey}, getDel, nil},
	{Spec{"getex", -2, Writes, oneKey}, getEx, nil},
	{Spec{"getrange", 4, 0, oneKey}, getRange, nil},
	{Spec{"getset", 3, Writes, oneKey}, getSet, nil},
	{Spec{"incr", 2, Writes, oneKey}, counter(1).run, counter(1).plan},
	{Spec{"incrby", 3, Writes, oneKey}, counter(1).run, counter(1).plan},
	{Spec{"incrbyfloat", 3, Writes, oneKey}, incrByFloat, nil},
	{Spec{"mget", -2, 0, allKeys}, mget, nil},
	{Spec{"mset", -3, Writes | Blind, keyPairs}, mset, planMset},
	{Spec{"msetnx", -3, Writes, keyPairs}, msetNX, nil},
	{Spec{"psetex", 4, Writes | Blind, oneKey}, setter(parsePsetex).run, setter(parsePsetex).plan},
	{Spec{"set", -3, Writes | Blind, oneKey}, setter(parseSet).run, setter(parseSet).plan},
	{Spec{"setex", 4, Writes | Blind, oneKey}, setter(parseSetex).run, setter(parseSetex).plan},
	{Spec{"setnx", 3, Writes, oneKey}, setter(parseSetnx).run, setter(parseSetnx).plan},
	{Spec{"setrange", 4, Writes, oneKey}, setRange, nil},
	{Spec{"strlen", 2, 0, oneKey}, strlen, nil},
	{Spec{"substr", 4, 0, oneKey}, getRange, nil},

	{Spec{"copy", -3, Writes, twoKeys}, copyKey, nil},
	{Spec{"dbsize", 1, Lists, noKeys}, dbSize, nil},
	{Spec{"del", -2, Writes, allKeys}, del, planDel},
	{Spec{"exists", -2, 0, allKeys}, exists, nil},
	{Spec{"expire", -3, Writes, oneKey}, inSeconds.expire, inSeconds.planExpire},
	{Spec{"expireat", -3, Writes, oneKey}, atSecond.expire, nil},
	{Spec{"expiretime", 2, 0, oneKey}, atSecond.report, nil},
	{Spec{"flushdb", -1, Writes | Lists, noKeys}, flushDB, nil},
	{Spec{"keys", 2, Lists, noKeys}, keys, nil},
	{Spec{"persist", 2, Writes, oneKey}, persist, nil},
	{Spec{"pexpire", -3, Writes, oneKey}, inMillis.expire, inMillis.planExpire},
	{Spec{"pexpireat", -3, Writes, oneKey}, atMilli.expire, nil},
	{Spec{"pexpiretime", 2, 0, oneKey}, atMilli.report, nil},
	{Spec{"pttl", 2, 0, oneKey}, inMillis.report, nil},
	{Spec{"rename", 3, Writes, twoKeys}, rename, nil},
	{Spec{"renamenx", 3, Writes, twoKeys}, renameNX, nil},
	{Spec{"scan", -2, Lists, noKeys}, scan, nil},
	{Spec{"touch", -2, 0, allKeys}, exists, nil},
	{Spec{"ttl", 2, 0, oneKey}, inSeconds.report, nil},
	{Spec{"type", 2, 0, oneKey}, typeOf, nil},
	{Spec{"unlink", -2, Writes, allKeys}, del, planDel},

	{Spec{"echo", 2, 0, noKeys}, echo, nil},
	{Spec{"ping", -1, 0, noKeys}, ping, nil},
	{Spec{"time", 1, 0, noKeys}, timeNow, nil},
})

func byName(commands []*Command) map[string]*Command {
	table := make(map[string]*Command, len(commands))
	for _, c := range commands {
		table[c.Name] = c
	}
	return table
}

var pong = wire.Status("PONG")

func echo(_ Env, args Args) wire.Reply { return wire.Bulk(args[1]) }

func ping(_ Env, args Args) wire.Reply {
	switch len(args) {
	case 1:
		return pong
	case 2:
		return wire.Bulk(args[1])
	}
	return WrongArity("ping")
}

func timeNow(env Env, _ Args) wire.Reply {
	return wire.Bulks([]string{strconv.FormatInt(env.Now().Unix(), 10), strconv.Itoa(env.Now().Nanosecond() / 1000)})
}
