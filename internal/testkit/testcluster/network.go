package testcluster

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// link is the connections that one node makes to another.
type link struct{ from, to int }

// Network is loopback TCP with faults. It sees both ends of every connection, so
// that a crashed node can be silenced while its goroutines still run.
type Network struct {
	mu      sync.Mutex
	indexes map[string]int // by address
	cut     map[link]bool
	delays  map[link]time.Duration
	conns   map[*conn]struct{}
}

func newNetwork() *Network {
	return &Network{indexes: map[string]int{}, cut: map[link]bool{}, delays: map[link]time.Duration{}, conns: map[*conn]struct{}{}}
}

var errCut = errors.New("the link is cut")

// port is a node's address. It stays bound while the node is down, so that no
// other process can take it, and then drops whatever connects.
type port struct {
	network  *Network
	index    int
	listener net.Listener
	current  *endpoint // guarded by Network.mu
}

func (n *Network) listen(index int) (*port, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.indexes[listener.Addr().String()] = index
	return &port{network: n, index: index, listener: listener}, nil
}

// serve returns once the listener is closed.
func (p *port) serve() {
	for {
		raw, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.network.mu.Lock()
		current := p.current
		p.network.mu.Unlock()
		if current == nil {
			_ = raw.Close()
			continue
		}
		current.offer(raw)
	}
}

// endpoint connects one run of a node to the network. It is that run's listener and dialer.
type endpoint struct {
	port     *port
	accepted chan net.Conn
	closed   chan struct{}
	close    sync.Once
	detached bool // guarded by Network.mu
}

func (p *port) attach() *endpoint {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.current = &endpoint{port: p, accepted: make(chan net.Conn), closed: make(chan struct{})}
	return p.current
}

func (p *endpoint) offer(raw net.Conn) {
	c, err := p.track(raw, nil)
	if err != nil {
		return
	}
	select {
	case p.accepted <- c:
	case <-p.closed:
		_ = c.Close()
	}
}

func (p *endpoint) Accept() (net.Conn, error) {
	select {
	case c := <-p.accepted:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *endpoint) Close() error {
	p.close.Do(func() { close(p.closed) })
	return nil
}

func (p *endpoint) Addr() net.Addr { return p.port.listener.Addr() }

// dial reaches only the nodes of this cluster.
func (p *endpoint) dial(ctx context.Context, address string) (net.Conn, error) {
	n := p.port.network
	n.mu.Lock()
	to, known := n.indexes[address]
	n.mu.Unlock()
	if !known {
		return nil, errors.New("no node of the test cluster is at " + address)
	}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return p.track(raw, &link{from: p.port.index, to: to})
}

// track takes over a connection, which was dialled over a link or else accepted.
func (p *endpoint) track(raw net.Conn, over *link) (net.Conn, error) {
	n := p.port.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.detached || over != nil && n.cut[*over] {
		_ = raw.Close()
		return nil, errCut
	}
	c := &conn{Conn: raw, owner: p, over: over}
	n.conns[c] = struct{}{}
	if over != nil && n.delays[*over] > 0 {
		return delayedBothWays(c, n.delays[*over]), nil
	}
	return c, nil
}

// detach returns once nothing more can leave or reach this run of the node.
func (p *endpoint) detach() {
	n := p.port.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p.detached = true
	if p.port.current == p {
		p.port.current = nil
	}
	_ = p.Close()
	n.drop(func(c *conn) bool { return c.owner == p })
}

// drop closes connections. The caller holds mu.
func (n *Network) drop(matches func(*conn) bool) {
	for c := range n.conns {
		if matches(c) {
			_ = c.Conn.Close()
			delete(n.conns, c)
		}
	}
}

type conn struct {
	net.Conn
	owner *endpoint
	over  *link // nil if it was accepted
}

func (c *conn) Close() error {
	n := c.owner.port.network
	n.mu.Lock()
	delete(n.conns, c)
	n.mu.Unlock()
	return c.Conn.Close()
}

// Sever cuts two nodes off from each other until Heal. Both still reach all others.
func (n *Network) Sever(a, b int) { n.change(a, b, func(l link) { n.cut[l] = true }) }

// Delay holds back all that each of two nodes sends to the other.
func (n *Network) Delay(a, b int, delay time.Duration) {
	n.change(a, b, func(l link) { n.delays[l] = delay })
}

// change sets a fault on both links between two nodes. It closes their connections, because a
// connection gets its faults when it is dialled.
func (n *Network) change(a, b int, set func(link)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range []link{{a, b}, {b, a}} {
		set(l)
		n.drop(func(c *conn) bool { return c.over != nil && *c.over == l })
	}
}

// Isolate cuts a node off from all others. Clients still reach it.
func (n *Network) Isolate(i int) {
	n.mu.Lock()
	all := slices.Collect(maps.Values(n.indexes))
	n.mu.Unlock()
	for _, other := range all {
		if other != i {
			n.Sever(i, other)
		}
	}
}

// Heal ends all cuts and delays.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drop(func(c *conn) bool { return c.over != nil && n.delays[*c.over] > 0 })
	clear(n.cut)
	clear(n.delays)
}
