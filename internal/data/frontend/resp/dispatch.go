package resp

import (
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/version"
)

var errLoading = wire.Error("LOADING this node is not part of a cluster yet")

func (c *conn) dispatch(args command.Args) {
	h := command.Find(handlers, args[0])
	if h != nil && !h.open && c.server.config.Guard.PartWay() {
		c.session.noteOpenUse()
	}
	if refusal := c.check(h, args); refusal.Failed() {
		if h != nil && h.Takes(args) {
			c.multi.passOver(h)
		}
		c.refuse(refusal)
		return
	}
	switch {
	case c.multi.open && h.inMulti != atOnce:
		if reply := c.multi.queue(request{h, args}); reply.Failed() {
			c.refuse(reply)
		} else {
			c.out.reply(reply)
		}
	case h.onKeys != nil:
		c.onKeys(h.onKeys, args)
	case h.script != nil:
		if step, refusal := c.cluster.scripts().step(h, args); refusal.Failed() {
			c.refuse(refusal)
		} else {
			c.pipeline.addStep(step)
		}
	default:
		if c.pipeline.settle(); !c.out.closing {
			c.out.give(c.runLocal(request{h, args}))
		}
	}
}

func (c *conn) check(h *handler, args command.Args) (refusal wire.Reply) {
	switch {
	case h == nil:
		return command.Unknown(args)
	case !h.Takes(args):
		return command.WrongArity(h.Name)
	case c.session.isGuest() && !h.open:
		return c.session.noAuth()
	case h.Is(command.Writes) && !c.session.mayWrite():
		return command.ErrReadOnlyToken
	case c.multi.open && h.inMulti == forbidden:
		return wire.Error("ERR Command not allowed inside a transaction")
	case h.standalone:
		return wire.OK
	case c.cluster.backend() == nil:
		return errLoading
	}
	if pending := c.cluster.backend().Gateway.UpgradePending("Redis commands", version.Redis); pending != nil {
		return errorOf(pending)
	}
	return wire.OK
}

// refuse answers a request that is not carried out, after all those before it. It dooms an open MULTI.
func (c *conn) refuse(refusal wire.Reply) {
	c.multi.doom()
	c.pipeline.settle()
	c.out.reply(refusal)
}

func (c *conn) onKeys(cmd *command.Command, args command.Args) {
	step := work.Step{Command: cmd, Args: args}
	if plan, ok := cmd.Plan(args, c.cluster.backend().Gateway); ok {
		c.pipeline.addPlan(planned{plan, step})
	} else if alone := c.databases.beyondOneView(cmd, args); alone == nil {
		c.pipeline.addStep(step)
	} else if c.pipeline.settle(); !c.out.closing {
		c.out.give(alone())
	}
}

func (c *conn) runLocal(r request) wire.Reply { return r.local(c, r.args) }
