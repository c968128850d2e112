package resp

import (
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
)

// inMulti says what a command does between MULTI and EXEC.
type inMulti int

const (
	queued inMulti = iota
	atOnce
	forbidden
)

// handler is an entry of the server's table. It has one of onKeys, script and local.
type handler struct {
	command.Spec
	onKeys *command.Command
	// script finds the script that a request names.
	script scriptFinder
	// local carries out a command that concerns the connection or the server.
	local   func(*conn, command.Args) wire.Reply
	inMulti inMulti
	// open means that it needs no AUTH, and standalone that it needs no cluster.
	open, standalone bool
}

// request is a command with its arguments.
type request struct {
	*handler
	args command.Args
}

// steers reports whether a command changes what the following ones mean, as MULTI and SELECT do.
func (h *handler) steers() bool { return h.standalone && h.inMulti != queued }

// handlers is set by init, because COMMAND refers to it.
var handlers = map[string]*handler{}

func init() {
	spec := func(name string, arity int) command.Spec { return command.Spec{Name: name, Arity: arity} }
	for name, c := range command.Table {
		handlers[name] = &handler{Spec: c.Spec, onKeys: c}
	}
	for _, h := range []*handler{
		{Spec: spec("auth", -2), local: on(sessionOf, (*session).auth), inMulti: forbidden, open: true, standalone: true},
		{Spec: spec("hello", -1), local: on(sessionOf, (*session).hello), inMulti: forbidden, open: true, standalone: true},
		{Spec: spec("quit", -1), local: (*conn).quit, inMulti: atOnce, open: true, standalone: true},
		{Spec: spec("reset", 1), local: (*conn).reset, inMulti: atOnce, open: true, standalone: true},
		{Spec: spec("select", 2), local: on(sessionOf, (*session).selectDatabase), inMulti: forbidden, standalone: true},
		{Spec: spec("client", -2), local: clientCommands.run, standalone: true},
		{Spec: spec("command", -1), local: aboutCommands, standalone: true},
		{Spec: spec("config", -2), local: configCommands.run, standalone: true},
		{Spec: spec("info", -1), local: on(aboutServerOf, aboutServer.info), standalone: true},
		{Spec: spec("multi", 1), local: on(multiOf, (*multi).begin), inMulti: atOnce, standalone: true},
		{Spec: spec("exec", 1), local: on(multiOf, (*multi).exec), inMulti: atOnce, standalone: true},
		{Spec: spec("discard", 1), local: on(multiOf, (*multi).discard), inMulti: atOnce, standalone: true},
		{Spec: command.Spec{Name: "watch", Arity: -2, Keys: command.KeyRange{First: 1, Last: -1, Step: 1}}, local: on(multiOf, (*multi).watch), inMulti: atOnce},
		{Spec: spec("unwatch", 1), local: on(multiOf, (*multi).unwatch), standalone: true},
		{Spec: command.Spec{Name: "flushall", Arity: -1, Traits: command.Writes}, local: on(databasesOf, (*databases).flushAll), inMulti: forbidden},
		{Spec: spec("script", -2), local: scriptCommands.run},
		{Spec: spec("eval", -3), script: tenantScripts.bySource},
		{Spec: spec("eval_ro", -3), script: tenantScripts.bySource},
		{Spec: spec("evalsha", -3), script: tenantScripts.bySHA},
		{Spec: spec("evalsha_ro", -3), script: tenantScripts.bySHA},
	} {
		handlers[h.Name] = h
	}
}

// on makes a command of a method of one part of a connection.
func on[Part any](part func(*conn) Part, method func(Part, command.Args) wire.Reply) func(*conn, command.Args) wire.Reply {
	return func(c *conn, args command.Args) wire.Reply { return method(part(c), args) }
}

func sessionOf(c *conn) *session      { return c.session }
func multiOf(c *conn) *multi          { return c.multi }
func databasesOf(c *conn) *databases  { return c.databases }
func scriptsOf(c *conn) tenantScripts { return c.cluster.scripts() }

// subcommands is the table of a command such as CLIENT.
type subcommands map[string]*subcommand

type subcommand struct {
	arity int
	run   func(*conn, command.Args) wire.Reply
}

func (table subcommands) run(c *conn, args command.Args) wire.Reply {
	sub := command.Find(table, args[1])
	switch {
	case sub == nil:
		return wire.Errorf("ERR unknown subcommand '%.128s'. Try %s HELP.", args[1], upper(args[0]))
	case !command.Spec{Arity: sub.arity}.Takes(args):
		return command.WrongArity(lower(args[0]) + "|" + lower(args[1]))
	}
	return sub.run(c, args)
}
