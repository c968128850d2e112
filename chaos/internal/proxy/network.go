// Package proxy is a network that can be told to fail. Every connection between
// two parties passes through it on loopback, and each direction between each pair
// can be cut, slowed or reset. It forwards only to addresses registered with it.
package proxy

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/faultpipe"
)

// Party names one end of a connection: a node or a client.
type Party string

// Flow is one direction of one connection.
type Flow struct {
	From, To Party
	// Reply says that To is the party that dialled.
	Reply bool
}

// Rule is a fault that is in force on the flows that it matches.
type Rule struct {
	Matches func(Flow) bool
	// Hold keeps bytes back until the rule is lifted, as TCP does over a dead link.
	// No new connection gets through meanwhile.
	Hold  bool
	Delay time.Duration

	hits atomic.Int64
}

// Hits returns how often the rule has stopped or slowed something.
func (r *Rule) Hits() int64 { return r.hits.Load() }

// Network is the proxy. It is safe for concurrent use.
type Network struct {
	listener net.Listener
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex
	ports   map[string]port // by the address that callers ask for; only those that are up
	rules   []*Rule
	lifted  chan struct{} // closed and replaced whenever a rule is lifted
	tunnels map[*tunnel]struct{}
}

// port is where a party listens. locate returns its present address, or is empty if it has none.
type port struct {
	party  Party
	locate func() string
}

// Listen starts a network on a free loopback port.
func Listen() (*Network, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	n := &Network{listener: listener, ports: map[string]port{}, lifted: make(chan struct{}), tunnels: map[*tunnel]struct{}{}}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.running.Go(func() { n.serve(conn) })
		}
	})
	return n, nil
}

// Address returns where the proxy listens.
func (n *Network) Address() string { return n.listener.Addr().String() }

// Dialer returns the function with which a party connects to the others.
func (n *Network) Dialer(from Party) func(context.Context, string) (net.Conn, error) {
	return faultpipe.Dialer(n.Address(), string(from))
}

// Up lets connections through to a party's address.
func (n *Network) Up(party Party, address string) {
	n.UpAt(party, address, func() string { return address })
}

// UpAt is Up for a port whose address changes, which callers ask for by a name. locate is called just before
// each connection is made, so that one which was held back does not reach whoever has the old address by then.
func (n *Network) UpAt(party Party, name string, locate func() string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ports[name] = port{party, locate}
}

// Down refuses new connections to a party and resets those that it has.
func (n *Network) Down(party Party) {
	n.mu.Lock()
	maps.DeleteFunc(n.ports, func(_ string, p port) bool { return p.party == party })
	n.mu.Unlock()
	n.Reset(func(f Flow) bool { return f.To == party && !f.Reply })
}

// Impose puts a rule in force, and returns the function that lifts it.
func (n *Network) Impose(rule *Rule) (lift func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(n.rules, rule)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rules = slices.DeleteFunc(n.rules, func(r *Rule) bool { return r == rule })
		close(n.lifted)
		n.lifted = make(chan struct{})
	}
}

// Reset breaks every connection with a matching flow, and returns their number.
// Whatever was held back on them is lost.
func (n *Network) Reset(matches func(Flow) bool) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	count := 0
	for t := range n.tunnels {
		if matches(t.requests) || matches(t.replies) {
			t.reset()
			delete(n.tunnels, t)
			count++
		}
	}
	return count
}

// Close breaks all connections and waits for the proxy to end.
func (n *Network) Close() {
	n.stop()
	_ = n.listener.Close()
	n.running.Wait()
}

// admit waits until the rules let through what arrived on a flow at a given time.
func (n *Network) admit(ctx context.Context, flow Flow, arrived time.Time) error {
	for {
		hold, delay, lifted := n.consult(flow)
		var due <-chan time.Time
		if !hold {
			left := delay - time.Since(arrived)
			if left <= 0 {
				return ctx.Err()
			}
			due = time.After(left)
		}
		select {
		case <-due:
		case <-lifted:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (n *Network) consult(flow Flow) (hold bool, delay time.Duration, lifted <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, rule := range n.rules {
		if rule.Matches(flow) {
			rule.hits.Add(1)
			hold, delay = hold || rule.Hold, delay+rule.Delay
		}
	}
	return hold, delay, n.lifted
}
