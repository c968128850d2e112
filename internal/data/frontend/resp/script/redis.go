package script

import (
	"iter"
	"math"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
)

const (
	maxReplyDepth = 100
	// replyItemBytes is about what one item of a reply takes, in either form.
	replyItemBytes = 96
)

var redisLibrary = library{
	"call":         func(m *machine) int { return m.callCommand(true) },
	"pcall":        func(m *machine) int { return m.callCommand(false) },
	"error_reply":  errorReply,
	"status_reply": func(m *machine) int { return m.give(m.tagged("ok", lua.LString(m.str(1)))) },
	"sha1hex":      func(m *machine) int { return m.give(lua.LString(Digest([]byte(m.str(1))))) },
	"setresp":      setProtocol,
	// Only a script's effects are ever replicated, and a client may not write to the node's log.
	"replicate_commands": func(m *machine) int { return m.give(lua.LTrue) },
	"set_repl":           func(*machine) int { return 0 },
	"log":                func(*machine) int { return 0 },
}

var redisConstants = map[string]lua.LValue{
	"LOG_DEBUG": lua.LNumber(0), "LOG_VERBOSE": lua.LNumber(1), "LOG_NOTICE": lua.LNumber(2), "LOG_WARNING": lua.LNumber(3),
	"REPL_NONE": lua.LNumber(0), "REPL_AOF": lua.LNumber(1), "REPL_SLAVE": lua.LNumber(2), "REPL_REPLICA": lua.LNumber(2), "REPL_ALL": lua.LNumber(3),
	"REDIS_VERSION": lua.LString(command.RedisVersion), "REDIS_VERSION_NUM": lua.LNumber(command.RedisVersionNumber),
}

func errorReply(m *machine) int {
	message := strings.TrimPrefix(m.str(1), "-")
	if m.allocate(len(message)); !strings.Contains(message, " ") {
		message = "ERR " + message
	}
	return m.give(m.tagged("err", lua.LString(message)))
}

func setProtocol(m *machine) int {
	protocol := wire.Protocol(m.integer(1))
	if protocol != wire.RESP2 && protocol != wire.RESP3 {
		m.RaiseError("RESP version must be 2 or 3.")
	}
	m.protocol = protocol
	return 0
}

func (m *machine) callCommand(raise bool) int {
	reply := m.runCommand()
	if err := m.env.Err(); err != nil {
		m.meter.stop(err)
	}
	m.checkStopped()
	value := m.fromReply(reply)
	if raise && reply.Failed() {
		m.Error(value, 1)
	}
	return m.give(value)
}

func (m *machine) runCommand() wire.Reply {
	args := make(command.Args, m.GetTop())
	for i := range args {
		switch v := m.Get(i + 1).(type) {
		case lua.LString:
			m.allocate(len(v))
			args[i] = []byte(v)
		case lua.LNumber:
			args[i] = exactNumber(float64(v))
		default:
			return wire.Error("ERR Lua redis lib command arguments must be strings or integers")
		}
	}
	if len(args) == 0 {
		return wire.Error("ERR Please specify at least one argument for this redis lib call")
	}
	switch c := command.Find(command.Table, args[0]); {
	case c == nil:
		return wire.Error("ERR Unknown Redis command called from script (Heatsink has strings only)")
	case !c.Takes(args):
		return wire.Error("ERR Wrong number of args calling Redis command from script")
	case c.Is(command.Writes) && (m.call.ReadOnly || m.call.Script.NoWrites):
		return wire.Error("ERR Write commands are not allowed from read-only scripts.")
	case c.Is(command.Writes) && m.call.Denied:
		return command.ErrReadOnlyToken
	default:
		return c.Run(m.env, args)
	}
}

// exactNumber loses no digits, unlike tostring.
func exactNumber(f float64) []byte {
	if f == math.Trunc(f) && math.Abs(f) < 1<<62 {
		return strconv.AppendInt(nil, int64(f), 10)
	}
	return wire.Double(f).Text
}

func (m *machine) tagged(tag string, value lua.LValue) *lua.LTable {
	table := m.CreateTable(0, 1)
	table.RawSetString(tag, value)
	return table
}

// fromReply converts the kinds that commands give.
func (m *machine) fromReply(reply wire.Reply) lua.LValue {
	m.allocate(replyItemBytes + len(reply.Text))
	switch reply.Kind {
	case wire.KindInteger:
		return lua.LNumber(reply.Number)
	case wire.KindBulk:
		return lua.LString(reply.Text)
	case wire.KindStatus:
		return m.tagged("ok", lua.LString(reply.Text))
	case wire.KindError:
		return m.tagged("err", lua.LString(reply.Text))
	case wire.KindArray:
		table := m.CreateTable(len(reply.Items), 0)
		for i, item := range reply.Items {
			table.RawSetInt(i+1, m.fromReply(item))
		}
		return table
	}
	if m.protocol == wire.RESP3 {
		return lua.LNil
	}
	return lua.LFalse
}

func (m *machine) toReply(value lua.LValue, depth int) wire.Reply {
	m.allocate(replyItemBytes)
	switch v := value.(type) {
	case lua.LString:
		m.allocate(len(v))
		return wire.Bulk(string(v))
	case lua.LNumber:
		return wire.Integer(toInteger(float64(v)))
	case lua.LBool:
		if flag := wire.Flag(bool(v)); m.protocol == wire.RESP3 {
			return wire.Reply{Kind: wire.KindBoolean, Number: flag.Number}
		} else if v {
			return flag
		}
	case *lua.LTable:
		if depth > maxReplyDepth {
			return wire.Error("ERR reached lua stack limit")
		}
		return m.tableToReply(v, depth+1)
	}
	return wire.Null
}

func (m *machine) tableToReply(table *lua.LTable, depth int) wire.Reply {
	if message, ok := errorField(table); ok {
		m.allocate(len(message))
		return wire.Error(message)
	}
	if status, ok := table.RawGetString("ok").(lua.LString); ok {
		m.allocate(len(status))
		return wire.Status(string(status))
	}
	if f, ok := table.RawGetString("double").(lua.LNumber); ok {
		return wire.Double(float64(f))
	}
	reply := wire.Array()
	if pairs, ok := table.RawGetString("map").(*lua.LTable); ok {
		reply.Kind = wire.KindMap
		for key, value := range m.entries(pairs) {
			reply.Items = append(reply.Items, m.toReply(key, depth), m.toReply(value, depth))
		}
	} else if members, ok := table.RawGetString("set").(*lua.LTable); ok {
		reply.Kind = wire.KindSet
		for member := range m.entries(members) {
			reply.Items = append(reply.Items, m.toReply(member, depth))
		}
	} else {
		for i := 1; table.RawGetInt(i) != lua.LNil; i++ {
			reply.Items = append(reply.Items, m.toReply(table.RawGetInt(i), depth))
		}
	}
	return reply
}

// entries yields what pairs would.
func (m *machine) entries(table *lua.LTable) iter.Seq2[lua.LValue, lua.LValue] {
	return func(yield func(key, value lua.LValue) bool) {
		m.checkStopped()
		for key, value := table.Next(lua.LNil); key != lua.LNil && yield(key, value); key, value = table.Next(key) {
			m.tick(1)
		}
	}
}
