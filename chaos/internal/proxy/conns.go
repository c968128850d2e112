package proxy

import (
	"sync"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// Conns keeps one gRPC connection to each address that is asked for. It is safe for concurrent use.
type Conns struct {
	dialer grpc.DialOption

	mu        sync.Mutex
	byAddress map[string]*grpc.ClientConn
}

// Conns returns an empty set of connections that a party makes through the proxy.
func (n *Network) Conns(from Party) *Conns {
	return &Conns{dialer: grpc.WithContextDialer(n.Dialer(from)), byAddress: map[string]*grpc.ClientConn{}}
}

// To returns the connection to an address.
func (c *Conns) To(address string) *grpc.ClientConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byAddress[address] == nil {
		conn, err := grpc.NewClient(rpc.Target(address), append(rpc.DialOptions(), c.dialer)...)
		if err != nil {
			panic(err) // the target and the options are our own
		}
		c.byAddress[address] = conn
	}
	return c.byAddress[address]
}

// Close closes all connections, once nobody uses them any more.
func (c *Conns) Close() {
	for _, conn := range c.byAddress {
		_ = conn.Close()
	}
}
