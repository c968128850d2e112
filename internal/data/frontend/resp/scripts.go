package resp

import (
	"strings"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
)

// scriptFinder returns nil if there is no such script.
type scriptFinder func(c *conn, arg []byte) (*script.Script, error)

func (c *conn) scriptBySource(source []byte) (*script.Script, error) {
	return c.scripts().bySource(source)
}

func (c *conn) scriptBySHA(sha []byte) (*script.Script, error) { return c.scripts().bySHA(sha), nil }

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

func (c *conn) scripts() tenantScripts {
	return tenantScripts{c.server.ctx, c.backend().Runner, &c.session}
}
