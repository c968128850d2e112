package proxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/faultpipe"
)

const (
	chunkBytes = 32 << 10
	// Past this many chunks in one direction, the sender feels TCP's back-pressure.
	queuedChunks = 256
	// A connection that cannot be made in this time is dropped.
	connectTimeout = 10 * time.Second
)

// tunnel is one connection through the proxy.
type tunnel struct {
	requests, replies Flow
	reset             context.CancelFunc
	locate            func() string
}

type chunk struct {
	data    []byte
	arrived time.Time
}

func (n *Network) serve(caller net.Conn) {
	ctx, reset := context.WithCancel(n.ctx)
	defer reset()
	context.AfterFunc(ctx, func() { abort(caller) })
	giveUp := time.AfterFunc(connectTimeout, reset)
	defer giveUp.Stop()

	from, address, err := faultpipe.ReadGreeting(caller)
	if err != nil {
		return
	}
	t := n.open(Party(from), address, reset)
	if t == nil {
		return
	}
	defer n.forget(t)
	if n.admit(ctx, t.requests, time.Now()) != nil || n.admit(ctx, t.replies, time.Now()) != nil {
		return
	}
	if address = t.locate(); address == "" {
		return
	}
	callee, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { abort(callee) })
	if faultpipe.Welcome(caller) != nil || !giveUp.Stop() {
		return
	}

	var copying sync.WaitGroup
	carry := func(flow Flow, from, to net.Conn) {
		queue := make(chan chunk, queuedChunks)
		copying.Go(func() { receive(ctx, from, queue) })
		copying.Go(func() { n.deliver(ctx, flow, queue, to); reset() })
	}
	carry(t.requests, caller, callee)
	carry(t.replies, callee, caller)
	copying.Wait()
}

// open returns nil unless the address is that of a party that is up.
func (n *Network) open(from Party, address string, reset context.CancelFunc) *tunnel {
	n.mu.Lock()
	defer n.mu.Unlock()
	to, up := n.ports[address]
	if !up {
		return nil
	}
	t := &tunnel{requests: Flow{From: from, To: to.party}, replies: Flow{From: to.party, To: from, Reply: true}, reset: reset, locate: to.locate}
	n.tunnels[t] = struct{}{}
	return t
}

func (n *Network) forget(t *tunnel) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.tunnels, t)
}

// receive reads from a connection into a queue. It runs apart from deliver, so that a delay does
// not limit the bandwidth.
func receive(ctx context.Context, from net.Conn, queue chan<- chunk) {
	defer close(queue)
	buffer := make([]byte, chunkBytes)
	for {
		size, err := from.Read(buffer)
		if err != nil {
			return
		}
		select {
		case queue <- chunk{bytes.Clone(buffer[:size]), time.Now()}:
		case <-ctx.Done():
			return
		}
	}
}

func (n *Network) deliver(ctx context.Context, flow Flow, queue <-chan chunk, to net.Conn) {
	for c := range queue {
		if n.admit(ctx, flow, c.arrived) != nil {
			return
		}
		if _, err := to.Write(c.data); err != nil {
			return
		}
	}
}

// abort closes a connection with a TCP reset, which leaves no port in TIME_WAIT.
func abort(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
