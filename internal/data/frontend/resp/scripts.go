package resp

import (
	"context"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
)

const shaBytes = 40

var scriptCommands = subcommands{
	"load":   {3, on(scriptsOf, tenantScripts.load)},
	"exists": {-3, on(scriptsOf, tenantScripts.exist)},
	"flush":  {-2, on(scriptsOf, tenantScripts.flush)},
	// A script holds up only its own keys, and is stopped when its time is up.
	"kill": {2, func(*conn, command.Args) wire.Reply { return wire.Error("NOTBUSY No scripts in execution right now.") }},
	"help": {2, help("LOAD <script>", "EXISTS <sha1> [<sha1> ...]", "FLUSH [ASYNC|SYNC]", "KILL")},
}

// tenantScripts finds, stores and flushes the scripts of a session's tenant, for the length of one command.
type tenantScripts struct {
	ctx     context.Context
	runner  *work.Runner
	session *session
}

// step returns the step that runs an EVAL or one of its like.
func (t tenantScripts) step(h *handler, args command.Args) (step work.Step, refusal wire.Reply) {
	switch keys, ok := wire.ParseInteger(args[2]); {
	case !ok:
		return step, command.ErrNotInteger
	case keys > int64(len(args)-3):
		return step, wire.Error("ERR Number of keys can't be greater than number of args")
	case keys < 0:
		return step, wire.Error("ERR Number of keys can't be negative")
	case !t.session.mayRead():
		return step, errNoTenant
	}
	switch found, err := h.script(t, args[1]); {
	case err != nil:
		return step, readError(err)
	case found == nil:
		return step, wire.Error("NOSCRIPT No matching script. Please use EVAL.")
	default:
		return work.ScriptStep(found, strings.HasSuffix(h.Name, "_ro"), args[2:]), wire.OK
	}
}

var errNoTenant = wire.Error("NOPERM this token may not read the connection's tenant")

// scriptFinder is bySource or bySHA. It returns nil if there is no such script.
type scriptFinder func(t tenantScripts, arg []byte) (*script.Script, error)

func (t tenantScripts) bySource(source []byte) (*script.Script, error) {
	compiled, isNew, err := t.runner.Scripts.Compile(t.session.tenant, source)
	if err == nil && isNew {
		t.runner.Scripts.Offer(t.ctx, t.session.tenant, compiled)
	}
	return compiled, err
}

func (t tenantScripts) bySHA(sha []byte) (*script.Script, error) { return t.find(sha), nil }

// find returns nil if there is no such script.
func (t tenantScripts) find(sha []byte) *script.Script {
	if len(sha) != shaBytes {
		return nil
	}
	return t.runner.Scripts.Find(t.ctx, t.session.tenant, script.SHA(lower(sha)))
}

func (t tenantScripts) load(args command.Args) wire.Reply {
	if !t.session.mayRead() {
		return errNoTenant
	}
	compiled, _, err := t.runner.Scripts.Compile(t.session.tenant, args[2])
	if err == nil {
		err = t.runner.Scripts.Load(t.ctx, t.session.tenant, compiled)
	}
	if err != nil {
		return readError(err)
	}
	return wire.Bulk(string(compiled.SHA))
}

func (t tenantScripts) exist(args command.Args) wire.Reply {
	if !t.session.mayRead() {
		return errNoTenant
	}
	flags := make([]wire.Reply, len(args)-2)
	for i, sha := range args[2:] {
		flags[i] = wire.Flag(t.find(sha) != nil)
	}
	return wire.Array(flags...)
}

func (t tenantScripts) flush(args command.Args) wire.Reply {
	if command.CheckFlush(args[1:]).Failed() {
		return wire.Error("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
	}
	if !t.session.mayWrite() {
		return command.ErrReadOnlyToken
	}
	if err := t.runner.FlushScripts(t.ctx, t.session.tenant); err != nil {
		return readError(err)
	}
	return wire.OK
}
