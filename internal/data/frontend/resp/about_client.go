package resp

import (
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
)

var clientCommands = subcommands{
	"id":       {2, func(c *conn, _ command.Args) wire.Reply { return wire.Integer(c.session.id) }},
	"getname":  {2, on(aboutClientOf, aboutClient.getName)},
	"setname":  {3, on(aboutClientOf, aboutClient.setName)},
	"setinfo":  {4, on(aboutClientOf, aboutClient.setInfo)},
	"info":     {2, on(aboutClientOf, aboutClient.describe)},
	"list":     {-2, on(aboutClientOf, aboutClient.describe)},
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

// aboutClient shows and changes what CLIENT says of one connection.
type aboutClient struct{ *session }

func aboutClientOf(c *conn) aboutClient { return aboutClient{c.session} }

func (c aboutClient) getName(command.Args) wire.Reply {
	if c.name == "" {
		return wire.Null
	}
	return wire.Bulk(c.name)
}

func (c aboutClient) setName(args command.Args) wire.Reply {
	if !isLabel(args[2]) {
		return errBadName
	}
	c.rename(string(args[2]))
	return wire.OK
}

func (c aboutClient) setInfo(args command.Args) wire.Reply {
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

func (c aboutClient) describe(command.Args) wire.Reply {
	return wire.Verbatim(fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d idle=0 flags=N db=%d sub=0 psub=0 multi=-1 user=%s resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.socket.RemoteAddr(), c.socket.LocalAddr(), c.name, time.Since(c.opened)/time.Second, c.database, c.owner, c.protocol, c.library, c.libraryVersion))
}
