package resp

import (
	"strings"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
)

const shaBytes = 40

// scriptFinder returns nil if there is no such script.
type scriptFinder func(c *conn, arg []byte) (*script.Script, error)

func (c *conn) scriptBySource(source []byte) (*script.Script, error) {
	scripts := c.backend().Runner.Scripts
	compiled, isNew, err := scripts.Compile(c.tenant, source)
	if err == nil && isNew {
		scripts.Offer(c.server.ctx, c.tenant, compiled)
	}
	return compiled, err
}

func (c *conn) scriptBySHA(sha []byte) (*script.Script, error) {
	return c.findScript(sha), nil
}

func (c *conn) findScript(sha []byte) *script.Script {
	if len(sha) != shaBytes {
		return nil
	}
	return c.backend().Runner.Scripts.Find(c.server.ctx, c.tenant, script.SHA(lower(sha)))
}

func (c *conn) scriptStep(h *handler, args command.Args) (step work.Step, refusal wire.Reply) {
	switch keys, ok := wire.ParseInteger(args[2]); {
	case !ok:
		return step, command.ErrNotInteger
	case keys > int64(len(args)-3):
		return step, wire.Error("ERR Number of keys can't be greater than number of args")
	case keys < 0:
		return step, wire.Error("ERR Number of keys can't be negative")
	case !c.mayRead():
		return step, errNoTenant
	}
	switch found, err := h.script(c, args[1]); {
	case err != nil:
		return step, readError(err)
	case found == nil:
		return step, wire.Error("NOSCRIPT No matching script. Please use EVAL.")
	default:
		return work.ScriptStep(found, strings.HasSuffix(h.Name, "_ro"), args[2:]), wire.OK
	}
}

var errNoTenant = wire.Error("NOPERM this token may not read the connection's tenant")

var scriptCommands = subcommands{
	"load":   {3, (*conn).loadScript},
	"exists": {-3, (*conn).scriptsExist},
	"flush":  {-2, (*conn).flushScripts},
	// A script holds up only its own keys, and is stopped when its time is up.
	"kill": {2, func(*conn, command.Args) wire.Reply { return wire.Error("NOTBUSY No scripts in execution right now.") }},
	"help": {2, help("LOAD <script>", "EXISTS <sha1> [<sha1> ...]", "FLUSH [ASYNC|SYNC]", "KILL")},
}

func (c *conn) loadScript(args command.Args) wire.Reply {
	if !c.mayRead() {
		return errNoTenant
	}
	scripts := c.backend().Runner.Scripts
	compiled, _, err := scripts.Compile(c.tenant, args[2])
	if err == nil {
		err = scripts.Load(c.server.ctx, c.tenant, compiled)
	}
	if err != nil {
		return readError(err)
	}
	return wire.Bulk(string(compiled.SHA))
}

func (c *conn) scriptsExist(args command.Args) wire.Reply {
	if !c.mayRead() {
		return errNoTenant
	}
	flags := make([]wire.Reply, len(args)-2)
	for i, sha := range args[2:] {
		flags[i] = wire.Flag(c.findScript(sha) != nil)
	}
	return wire.Array(flags...)
}

func (c *conn) flushScripts(args command.Args) wire.Reply {
	if command.CheckFlush(args[1:]).Failed() {
		return wire.Error("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
	}
	if !c.mayWrite() {
		return command.ErrReadOnlyToken
	}
	if err := c.backend().Runner.FlushScripts(c.server.ctx, c.tenant); err != nil {
		return readError(err)
	}
	return wire.OK
}
