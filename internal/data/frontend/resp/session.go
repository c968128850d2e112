package resp

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
)

const (
	maxLabelBytes = 1024
	// maxCallerBytes cuts short a connection's name where it names a busy caller, as on gRPC.
	maxCallerBytes = 64
)

var errWrongPass = wire.Error("WRONGPASS invalid username-password pair or user is disabled.")

// session is who a connection's client is, and what it has chosen.
type session struct {
	id     int64
	opened time.Time
	socket net.Conn
	// reader takes only small requests while the session is a guest's.
	reader      *wire.Reader
	credentials *auth.Session
	// hangUp closes the connection from any goroutine. It is called when the grant is withdrawn, until unwatchGrant.
	hangUp       func()
	unwatchGrant func() bool

	client   gateway.Client
	protocol wire.Protocol
	// tenant is that of the owner's database.
	owner, tenant keyspace.Tenant
	database      int

	name, library, libraryVersion string
}

func (s *session) mayRead() bool  { return s.client.Grant.Allows(string(s.tenant), false) }
func (s *session) mayWrite() bool { return s.client.Grant.Allows(string(s.tenant), true) }

// isGuest reports whether the client has yet to authenticate.
func (s *session) isGuest() bool { return s.reader.Guest }

func (s *session) reset() {
	s.protocol, s.database, s.name = wire.RESP2, 0, ""
	s.become(s.credentials.Certificate, keyspace.DefaultTenant)
}

// become gives the connection a grant. Where one is needed, nil makes it a guest, which has little time.
func (s *session) become(grant *auth.Grant, owner keyspace.Tenant) {
	if s.unwatchGrant != nil {
		s.unwatchGrant()
	}
	s.client.Grant, s.unwatchGrant = grant, grant.OnWithdrawal(s.hangUp)
	s.owner, s.tenant = owner, owner.Database(s.database)
	s.rename(s.name)
	wasGuest := s.isGuest()
	switch s.reader.Guest = grant == nil && s.credentials.NeedsGrant(); {
	case s.isGuest() && !wasGuest:
		_ = s.socket.SetReadDeadline(time.Now().Add(authTimeout)) // the next read fails too if this does
	case wasGuest && !s.isGuest():
		_ = s.socket.SetReadDeadline(time.Time{})
	}
}

// noAuth refuses a guest's command.
func (s *session) noAuth() wire.Reply {
	if why := s.credentials.CertificateRefusal; why != "" {
		return wire.Error("NOAUTH " + why)
	}
	return wire.Error("NOAUTH Authentication required.")
}

// noteOpenUse lets a node that is not locked yet count the connections that would be refused a command if it were.
func (s *session) noteOpenUse() { s.credentials.Acts(s.client.Grant) }

// actor names the client in an event, as auth.Actor names a caller over gRPC.
func (s *session) actor() string {
	if s.client.Grant != nil {
		return plain.Text(s.client.Grant.Name())
	}
	return s.socket.RemoteAddr().String()
}

// rename also names the caller: by its token, or else as it names itself, or else by its host.
func (s *session) rename(name string) {
	host, _, _ := net.SplitHostPort(s.socket.RemoteAddr().String())
	s.name, s.client.Name = name, cmp.Or(s.client.Grant.Name(), name[:min(len(name), maxCallerBytes)], host, "unknown")
}

func (s *session) auth(args command.Args) wire.Reply {
	switch len(args) {
	case 2:
		return s.logIn(string(keyspace.DefaultTenant), args[1])
	case 3:
		return s.logIn(string(args[1]), args[2])
	}
	return command.ErrSyntax
}

// logIn takes the user "default" for no user, since clients send it when they are given only a password.
func (s *session) logIn(user string, secret []byte) wire.Reply {
	grant, err := s.credentials.Token(string(secret))
	switch {
	case errors.Is(err, auth.ErrNotReady):
		return errLoading
	case errors.Is(err, auth.ErrInTheClear):
		return wire.Error("WRONGPASS the token was sent without TLS, so others may have read it; use TLS, and rotate the token")
	case err != nil:
		return errWrongPass
	}
	owner := keyspace.Tenant(user)
	if _, database := owner.Owner(); owner == keyspace.DefaultTenant || owner == "" {
		owner = grant.Tenant()
	} else if database != 0 || operation.CheckTenant(user) != nil || !grant.Allows(user, false) {
		return errWrongPass
	}
	s.become(grant, owner)
	return wire.OK
}

func (s *session) hello(args command.Args) wire.Reply {
	protocol, name := s.protocol, []byte(s.name)
	if len(args) > 1 {
		n, ok := wire.ParseInteger(args[1])
		if protocol = wire.Protocol(n); !ok {
			return wire.Error("ERR Protocol version is not an integer or out of range")
		} else if protocol != wire.RESP2 && protocol != wire.RESP3 {
			return wire.Error("NOPROTO unsupported protocol version")
		}
	}
	var credentials command.Args
	for rest := args[min(len(args), 2):]; len(rest) > 0; {
		switch {
		case command.Is(rest[0], "auth") && len(rest) > 2:
			credentials, rest = rest[1:3], rest[3:]
		case command.Is(rest[0], "setname") && len(rest) > 1:
			name, rest = rest[1], rest[2:]
		default:
			return wire.Errorf("ERR Syntax error in HELLO option '%.128s'", rest[0])
		}
	}
	if !isLabel(name) {
		return errBadName
	}
	if credentials != nil {
		if refusal := s.logIn(string(credentials[0]), credentials[1]); refusal.Failed() {
			return refusal
		}
	}
	if s.isGuest() {
		return wire.Error("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> " +
			"option can be used to authenticate the client and select the RESP protocol version at the same time")
	}
	s.protocol = protocol
	s.rename(string(name))
	return wire.Map(
		wire.Bulk("server"), wire.Bulk("redis"), wire.Bulk("version"), wire.Bulk(command.RedisVersion), wire.Bulk("proto"), wire.Integer(int(protocol)),
		wire.Bulk("id"), wire.Integer(s.id), wire.Bulk("mode"), wire.Bulk("standalone"), wire.Bulk("role"), wire.Bulk("master"), wire.Bulk("modules"), wire.Array(),
	)
}

var errBadName = wire.Error("ERR Client names cannot contain spaces, newlines or special characters.")

func isLabel(text []byte) bool {
	return len(text) <= maxLabelBytes && !slices.ContainsFunc(text, func(c byte) bool { return c < '!' || c > '~' })
}

func (s *session) selectDatabase(args command.Args) wire.Reply {
	database, refusal := command.ParseDatabase(args[1])
	if !refusal.Failed() {
		s.database, s.tenant = database, s.owner.Database(database)
	}
	return refusal
}

func lower(word []byte) string { return strings.ToLower(string(word)) }
func upper(word []byte) string { return strings.ToUpper(string(word)) }
