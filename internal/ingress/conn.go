package ingress

import (
	"context"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// accountant opens the accounts of each connection after its handshake. Wrapping the listener
// would hide the TCP connection from gRPC, which sets options on it.
type accountant struct {
	credentials.TransportCredentials
	budgets *budgets
}

func (a accountant) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := a.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	c := &conn{Conn: secured, local: localAddr{Addr: secured.LocalAddr()}}
	for class, b := range a.budgets {
		// Closing TLS would wait to say goodbye. gRPC notices this, and closes the rest.
		c.local.accounts[class] = newAccount(b, func() { _ = raw.Close() })
	}
	return c, info, nil
}

func (a accountant) Clone() credentials.TransportCredentials {
	return accountant{a.TransportCredentials.Clone(), a.budgets}
}

type conn struct {
	net.Conn
	local localAddr
}

// localAddr carries a connection's accounts to its calls, whose contexts gRPC gives the address.
// A stats.Handler could do the same, but would add several allocations to every call.
type localAddr struct {
	net.Addr
	accounts [classes]*account
}

func (c *conn) LocalAddr() net.Addr { return &c.local }

func (c *conn) Close() error {
	for _, a := range c.local.accounts {
		a.close()
	}
	return c.Conn.Close()
}

func accountOf(ctx context.Context, class class) *account {
	caller, _ := peer.FromContext(ctx)
	return caller.LocalAddr.(*localAddr).accounts[class]
}
