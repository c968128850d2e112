package resp

import (
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/version"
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

// handlers is set by init, because COMMAND refers to it.
var handlers = map[string]*handler{}

func init() {
	spec := func(name string, arity int) command.Spec { return command.Spec{Name: name, Arity: arity} }
	for name, c := range command.Table {
		handlers[name] = &handler{Spec: c.Spec, onKeys: c}
	}
	for _, h := range []*handler{
		{Spec: spec("auth", -2), local: (*conn).auth, inMulti: forbidden, open: true, standalone: true},
		{Spec: spec("hello", -1), local: (*conn).hello, inMulti: forbidden, open: true, standalone: true},
		{Spec: spec("quit", -1), local: (*conn).quit, inMulti: atOnce, open: true, standalone: true},
		{Spec: spec("reset", 1), local: (*conn).reset, inMulti: atOnce, open: true, standalone: true},
		{Spec: spec("select", 2), local: (*conn).selectDatabase, inMulti: forbidden, standalone: true},
		{Spec: spec("client", -2), local: clientCommands.run, standalone: true},
		{Spec: spec("command", -1), local: (*conn).command, standalone: true},
		{Spec: spec("config", -2), local: configCommands.run, standalone: true},
		{Spec: spec("info", -1), local: (*conn).info, standalone: true},
		{Spec: spec("multi", 1), local: (*conn).begin, inMulti: atOnce, standalone: true},
		{Spec: spec("exec", 1), local: (*conn).exec, inMulti: atOnce, standalone: true},
		{Spec: spec("discard", 1), local: (*conn).discard, inMulti: atOnce, standalone: true},
		{Spec: command.Spec{Name: "watch", Arity: -2, Keys: command.KeyRange{First: 1, Last: -1, Step: 1}}, local: (*conn).watch, inMulti: atOnce},
		{Spec: spec("unwatch", 1), local: (*conn).unwatch, standalone: true},
		{Spec: command.Spec{Name: "flushall", Arity: -1, Traits: command.Writes}, local: (*conn).flushAll, inMulti: forbidden},
		{Spec: spec("script", -2), local: scriptCommands.run},
		{Spec: spec("eval", -3), script: (*conn).scriptBySource},
		{Spec: spec("eval_ro", -3), script: (*conn).scriptBySource},
		{Spec: spec("evalsha", -3), script: (*conn).scriptBySHA},
		{Spec: spec("evalsha_ro", -3), script: (*conn).scriptBySHA},
	} {
		handlers[h.Name] = h
	}
}

// answered is what a local command returns if it has given its reply itself.
var answered wire.Reply

var errLoading = wire.Error("LOADING this node is not part of a cluster yet")

func (c *conn) dispatch(args command.Args) {
	h := command.Find(handlers, args[0])
	if refusal := c.check(h, args); refusal.Failed() {
		if h != nil && h.Takes(args) {
			c.passOver(h)
		}
		c.refuse(refusal)
		return
	}
	switch {
	case c.multi.open && h.inMulti != atOnce:
		c.queue(h, args)
	case h.onKeys != nil:
		c.onKeys(h.onKeys, args)
	case h.script != nil:
		if step, refusal := c.scriptStep(h, args); refusal.Failed() {
			c.refuse(refusal)
		} else {
			c.addStep(step)
		}
	default:
		if c.settle(); !c.closing {
			c.give(h.local(c, args))
		}
	}
}

// passOver notes a command that is refused before it runs. A client that has not waited for the reply to its
// WATCH must not go on unguarded.
func (c *conn) passOver(h *handler) {
	if h.Name == "watch" && !c.multi.open {
		c.multi.watchFailed = true
	}
}

// steers reports whether a command changes what the following ones mean, as MULTI and SELECT do.
func (h *handler) steers() bool { return h.standalone && h.inMulti != queued }

func (c *conn) give(reply wire.Reply) {
	if reply.Kind != answered.Kind {
		c.reply(reply)
	}
}

func (c *conn) check(h *handler, args command.Args) (refusal wire.Reply) {
	switch {
	case h == nil:
		return command.Unknown(args)
	case !h.Takes(args):
		return command.WrongArity(h.Name)
	case c.reader.Guest && !h.open:
		return wire.Error("NOAUTH Authentication required.")
	case h.Is(command.Writes) && !c.mayWrite():
		return command.ErrReadOnlyToken
	case c.multi.open && h.inMulti == forbidden:
		return wire.Error("ERR Command not allowed inside a transaction")
	case h.standalone:
		return wire.OK
	case c.backend() == nil:
		return errLoading
	}
	if pending := c.backend().Gateway.UpgradePending("Redis commands", version.Redis); pending != nil {
		return errorOf(pending)
	}
	return wire.OK
}

func (c *conn) backend() *Backend { return c.server.backend.Load() }

// refuse answers a request that is not carried out, after all those before it. It dooms an open MULTI.
func (c *conn) refuse(refusal wire.Reply) {
	c.multi.doomed = c.multi.open
	c.settle()
	c.reply(refusal)
}

func (c *conn) onKeys(cmd *command.Command, args command.Args) {
	step := work.Step{Command: cmd, Args: args}
	if plan, ok := cmd.Plan(args, c.backend().Gateway); ok {
		c.addPlan(planned{plan, step})
	} else if alone := c.beyondOneView(cmd, args); alone == nil {
		c.addStep(step)
	} else if c.settle(); !c.closing {
		c.give(alone())
	}
}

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
