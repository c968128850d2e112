package resp

import (
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
)

// This file and those beside it have as much of COMMAND, CLIENT, CONFIG and INFO as clients and tools ask for.
// None of it shows anything of another connection or tenant.

func help(subcommands ...string) func(*conn, command.Args) wire.Reply {
	return func(*conn, command.Args) wire.Reply {
		lines := []wire.Reply{wire.Status("Subcommands are:")}
		for _, line := range subcommands {
			lines = append(lines, wire.Status(line))
		}
		return wire.Array(lines...)
	}
}

var commandCommands = subcommands{
	"count":   {2, func(*conn, command.Args) wire.Reply { return wire.Integer(len(handlers)) }},
	"list":    {2, func(*conn, command.Args) wire.Reply { return wire.Bulks(slices.Sorted(maps.Keys(handlers))) }},
	"docs":    {-2, func(*conn, command.Args) wire.Reply { return wire.Map() }},
	"info":    {-2, func(_ *conn, args command.Args) wire.Reply { return describeCommands(args[2:]) }},
	"getkeys": {-3, getKeys},
	"help":    {2, help("COUNT", "LIST", "DOCS", "INFO [<command> ...]", "GETKEYS <full-command>")},
}

func aboutCommands(c *conn, args command.Args) wire.Reply {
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
