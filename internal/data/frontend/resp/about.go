package resp

import (
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// This file has as much of CLIENT, COMMAND, CONFIG and INFO as clients and tools ask for. None of it shows
// anything of another connection or tenant.

func help(subcommands ...string) func(*conn, command.Args) wire.Reply {
	return func(*conn, command.Args) wire.Reply {
		lines := []wire.Reply{wire.Status("Subcommands are:")}
		for _, line := range subcommands {
			lines = append(lines, wire.Status(line))
		}
		return wire.Array(lines...)
	}
}

var clientCommands = subcommands{
	"id":       {2, func(c *conn, _ command.Args) wire.Reply { return wire.Integer(c.id) }},
	"getname":  {2, (*conn).getName},
	"setname":  {3, (*conn).setName},
	"setinfo":  {4, (*conn).setInfo},
	"info":     {2, (*conn).describe},
	"list":     {-2, (*conn).describe},
	"no-evict": {3, idleSwitch},
	"no-touch": {3, idleSwitch},
	"help":     {2, help("ID", "GETNAME", "SETNAME <name>", "SETINFO LIB-NAME|LIB-VER <value>", "INFO", "LIST", "NO-EVICT ON|OFF", "NO-TOUCH ON|OFF")},
}

// idleSwitch is for settings that concern eviction, which never happens.
func idleSwitch(_ *conn, args command.Args) wire.Reply {
	if command.Is(args[2], "on") || command.Is(args[2], "off") {
		return wire.OK
	}
	return command.ErrSyntax
}

func (c *conn) getName(command.Args) wire.Reply {
	if c.name == "" {
		return wire.Null
	}
	return wire.Bulk(c.name)
}

func (c *conn) setName(args command.Args) wire.Reply {
	if !isLabel(args[2]) {
		return errBadName
	}
	c.rename(string(args[2]))
	return wire.OK
}

func (c *conn) setInfo(args command.Args) wire.Reply {
	field := map[string]*string{"lib-name": &c.library, "lib-ver": &c.libraryVersion}[lower(args[2])]
	switch {
	case field == nil:
		return wire.Errorf("ERR Unrecognized option '%.128s'", args[2])
	case !isLabel(args[3]):
		return wire.Errorf("ERR %s cannot contain spaces, newlines or special characters.", args[2])
	}
	*field = string(args[3])
	return wire.OK
}

func (c *conn) describe(command.Args) wire.Reply {
	return wire.Verbatim(fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d idle=0 flags=N db=%d sub=0 psub=0 multi=-1 user=%s resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.socket.RemoteAddr(), c.socket.LocalAddr(), c.name, time.Since(c.opened)/time.Second, c.database, c.owner, c.protocol, c.library, c.libraryVersion))
}

var configCommands = subcommands{"get": {-3, (*conn).getConfig}, "help": {2, help("GET <pattern> [<pattern> ...]")}}

func (c *conn) getConfig(args command.Args) wire.Reply {
	var pairs []wire.Reply
	for _, setting := range [][2]string{
		{"appendfsync", "always"}, {"appendonly", "yes"}, {"cluster-enabled", "no"}, {"databases", strconv.Itoa(keyspace.Databases)},
		{"maxclients", fmt.Sprint(c.server.maxConnections())}, {"maxmemory", "0"}, {"maxmemory-policy", "noeviction"}, {"notify-keyspace-events", ""},
		{"proto-max-bulk-len", strconv.Itoa(operation.MaxValueBytes)}, {"save", ""}, {"timeout", "0"},
	} {
		if slices.ContainsFunc(args[2:], func(pattern []byte) bool { return command.Matches([]byte(lower(pattern)), []byte(setting[0])) }) {
			pairs = append(pairs, wire.Bulk(setting[0]), wire.Bulk(setting[1]))
		}
	}
	return wire.Map(pairs...)
}

func (c *conn) info(args command.Args) wire.Reply {
	s := c.server
	_, port, _ := net.SplitHostPort(c.socket.LocalAddr().String())
	uptime, loading := time.Since(s.started), wire.Flag(c.backend() == nil).Number
	wants := func(names ...string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return slices.Contains(names, lower(arg)) })
	}
	var sections []string
	for _, section := range [][2]string{
		{"Server", fmt.Sprintf("redis_version:%s server_name:heatsink heatsink_version:%s redis_mode:standalone arch_bits:%d process_id:%d tcp_port:%s "+
			"uptime_in_seconds:%d uptime_in_days:%d", command.RedisVersion, version.This.Version, strconv.IntSize, os.Getpid(), port, uptime/time.Second, uptime/(24*time.Hour))},
		{"Clients", fmt.Sprintf("connected_clients:%d maxclients:%d blocked_clients:0", s.config.Counts.Connections.Load(), s.maxConnections())},
		{"Memory", "maxmemory:0 maxmemory_policy:noeviction"},
		{"Persistence", fmt.Sprintf("loading:%d aof_enabled:1", loading)},
		{"Stats", fmt.Sprintf("total_connections_received:%d total_commands_processed:%d evicted_keys:0", s.lastID.Load(), s.config.Counts.Commands.Load())},
		{"Replication", "role:master connected_slaves:0"},
		{"Cluster", "cluster_enabled:0"},
		{"Keyspace", ""},
	} {
		if len(args) == 1 || wants("all", "default", "everything", strings.ToLower(section[0])) {
			sections = append(sections, strings.Join(append([]string{"# " + section[0]}, strings.Fields(section[1])...), "\r\n")+"\r\n")
		}
	}
	return wire.Verbatim(strings.Join(sections, "\r\n"))
}

var commandCommands = subcommands{
	"count":   {2, func(*conn, command.Args) wire.Reply { return wire.Integer(len(handlers)) }},
	"list":    {2, func(*conn, command.Args) wire.Reply { return wire.Bulks(slices.Sorted(maps.Keys(handlers))) }},
	"docs":    {-2, func(*conn, command.Args) wire.Reply { return wire.Map() }},
	"info":    {-2, func(_ *conn, args command.Args) wire.Reply { return describeCommands(args[2:]) }},
	"getkeys": {-3, getKeys},
	"help":    {2, help("COUNT", "LIST", "DOCS", "INFO [<command> ...]", "GETKEYS <full-command>")},
}

func (c *conn) command(args command.Args) wire.Reply {
	if len(args) == 1 {
		return describeCommands(nil)
	}
	return commandCommands.run(c, args)
}

// describeCommands describes all commands if it is given no names.
func describeCommands(names command.Args) wire.Reply {
	if len(names) == 0 {
		for _, name := range slices.Sorted(maps.Keys(handlers)) {
			names = append(names, []byte(name))
		}
	}
	described := make([]wire.Reply, min(len(names), 1024))
	for i := range described {
		described[i] = describeCommand(command.Find(handlers, names[i]))
	}
	return wire.Array(described...)
}

func describeCommand(h *handler) wire.Reply {
	if h == nil {
		return wire.Null
	}
	flags, none := wire.Reply{Kind: wire.KindSet}, wire.Reply{Kind: wire.KindSet}
	switch {
	case h.Is(command.Writes):
		flags.Items = append(flags.Items, wire.Status("write"))
	case h.script != nil:
		flags.Items = append(flags.Items, wire.Status("noscript"), wire.Status("movablekeys"))
	case h.local != nil:
		flags.Items = append(flags.Items, wire.Status("noscript"))
	case h.Keys.Step > 0 || h.Is(command.Lists):
		flags.Items = append(flags.Items, wire.Status("readonly"))
	}
	return wire.Array(wire.Bulk(h.Name), wire.Integer(h.Arity), flags, wire.Integer(h.Keys.First), wire.Integer(h.Keys.Last), wire.Integer(h.Keys.Step), none, none, none, none)
}

func getKeys(_ *conn, args command.Args) wire.Reply {
	args = args[2:]
	h := command.Find(handlers, args[0])
	switch {
	case h == nil:
		return wire.Error("ERR Invalid command specified")
	case !h.Takes(args):
		return wire.Error("ERR Invalid number of arguments specified for command")
	case h.script == nil && h.Keys.Step == 0:
		return wire.Error("ERR The command has no key arguments")
	case h.script == nil:
		return wire.Bulks(h.KeysOf(args))
	}
	if count, ok := wire.ParseInteger(args[2]); ok && count >= 0 && count <= int64(len(args)-3) {
		return wire.Bulks(args[3 : 3+count])
	}
	return wire.Error("ERR Invalid arguments specified for command")
}
