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
	c := &conn{Conn: secured, local: localAddr{Addr: secured.LocalAddr(), ahead: newReadAhead()}}
	hangUp := func() {
		_ = raw.Close() // closing TLS would wait to say goodbye; gRPC notices this, and closes the rest
		c.local.ahead.close()
	}
	for class, b := range a.budgets {
		c.local.accounts[class] = newAccount(b, hangUp)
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
	ahead    *readAhead
}

func (c *conn) LocalAddr() net.Addr { return &c.local }

func (c *conn) Read(buffer []byte) (int, error) {
	c.local.ahead.await()
	n, err := c.Conn.Read(buffer)
	c.local.ahead.bytes.Add(int64(n))
	return n, err
}

func (c *conn) Close() error {
	c.local.ahead.close()
	for _, a := range c.local.accounts {
		a.close()
	}
	return c.Conn.Close()
}

// connectionOf takes the context of a call.
func connectionOf(ctx context.Context) *localAddr {
	caller, _ := peer.FromContext(ctx)
	return caller.LocalAddr.(*localAddr)
}
