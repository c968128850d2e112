package testcluster

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// link is the connections that one node makes to another.
type link struct{ from, to int }

// network is loopback TCP with faults. It sees both ends of every connection, so
// that a crashed node can be silenced while its goroutines still run.
type network struct {
	mu      sync.Mutex
	indexes map[string]int // by address
	cut     map[link]bool
	delays  map[link]time.Duration
	conns   map[*conn]struct{}
}

func newNetwork() *network {
	return &network{indexes: map[string]int{}, cut: map[link]bool{}, delays: map[link]time.Duration{}, conns: map[*conn]struct{}{}}
}

var errCut = errors.New("the link is cut")

// port is a node's address. It stays bound while the node is down, so that no
// other process can take it, and then drops whatever connects.
type port struct {
	network  *network
	index    int
	listener net.Listener
	current  *plug // guarded by network.mu
}

func (n *network) listen(index int) (*port, error) {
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

// plug is one run of a node on the network. It is that run's net.Listener.
type plug struct {
	port     *port
	accepted chan net.Conn
	closed   chan struct{}
	close    sync.Once
	pulled   bool // guarded by network.mu
}

func (p *port) plugIn() *plug {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.current = &plug{port: p, accepted: make(chan net.Conn), closed: make(chan struct{})}
	return p.current
}

func (p *plug) offer(raw net.Conn) {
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

func (p *plug) Accept() (net.Conn, error) {
	select {
	case c := <-p.accepted:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *plug) Close() error {
	p.close.Do(func() { close(p.closed) })
	return nil
}

func (p *plug) Addr() net.Addr { return p.port.listener.Addr() }

// dial reaches only the nodes of this cluster.
func (p *plug) dial(ctx context.Context, address string) (net.Conn, error) {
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
func (p *plug) track(raw net.Conn, over *link) (net.Conn, error) {
	n := p.port.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.pulled || over != nil && n.cut[*over] {
		_ = raw.Close()
		return nil, errCut
	}
	c := &conn{Conn: raw, owner: p, over: over}
	n.conns[c] = struct{}{}
	if over != nil && n.delays[*over] > 0 {
		return delayed(c, n.delays[*over]), nil
	}
	return c, nil
}

// pull returns once nothing more can leave or reach this run of the node.
func (p *plug) pull() {
	n := p.port.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p.pulled = true
	if p.port.current == p {
		p.port.current = nil
	}
	_ = p.Close()
	n.drop(func(c *conn) bool { return c.owner == p })
}

// drop closes connections. The caller holds mu.
func (n *network) drop(matches func(*conn) bool) {
	for c := range n.conns {
		if matches(c) {
			_ = c.Conn.Close()
			delete(n.conns, c)
		}
	}
}

// cutLink breaks the link's connections, and refuses new ones.
func (n *network) cutLink(l link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[l] = true
	n.drop(func(c *conn) bool { return c.over != nil && *c.over == l })
}

// delayLink drops the link's connections, since a delay is fixed on dialling.
func (n *network) delayLink(l link, delay time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delays[l] = delay
	n.drop(func(c *conn) bool { return c.over != nil && *c.over == l })
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drop(func(c *conn) bool { return c.over != nil && n.delays[*c.over] > 0 })
	clear(n.cut)
	clear(n.delays)
}

type conn struct {
	net.Conn
	owner *plug
	over  *link // nil if it was accepted
}

func (c *conn) Close() error {
	n := c.owner.port.network
	n.mu.Lock()
	delete(n.conns, c)
	n.mu.Unlock()
	return c.Conn.Close()
}

// Isolate cuts a node off from all others. Clients still reach it.
func (c *Cluster) Isolate(i int) {
	for other := range c.Size() {
		if other != i {
			c.network.cutLink(link{i, other})
			c.network.cutLink(link{other, i})
		}
	}
}

// Delay holds back what each of two nodes sends on its connections to the other.
func (c *Cluster) Delay(a, b int, delay time.Duration) {
	c.network.delayLink(link{a, b}, delay)
	c.network.delayLink(link{b, a}, delay)
}

// Heal ends all cuts and delays.
func (c *Cluster) Heal() { c.network.heal() }
