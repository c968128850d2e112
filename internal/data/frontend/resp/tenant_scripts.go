package resp

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
)

const shaBytes = 40

var scriptCommands = subcommands{
	"load":   {3, on((*conn).scripts, tenantScripts.load)},
	"exists": {-3, on((*conn).scripts, tenantScripts.exist)},
	"flush":  {-2, on((*conn).scripts, tenantScripts.flush)},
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

func (t tenantScripts) bySource(source []byte) (*script.Script, error) {
	compiled, isNew, err := t.runner.Scripts.Compile(t.session.tenant, source)
	if err == nil && isNew {
		t.runner.Scripts.Offer(t.ctx, t.session.tenant, compiled)
	}
	return compiled, err
}

// bySHA returns nil if there is no such script.
func (t tenantScripts) bySHA(sha []byte) *script.Script {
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
		flags[i] = wire.Flag(t.bySHA(sha) != nil)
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
