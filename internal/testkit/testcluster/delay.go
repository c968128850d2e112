package testcluster

import (
	"bytes"
	"io"
	"net"
	"sync"
	"time"
)

// delayedBothWays delays what is read from a connection as well as what is written to it.
func delayedBothWays(c net.Conn, delay time.Duration) net.Conn {
	near, far := net.Pipe()
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(&delayedConn{Conn: to, delay: delay}, from) // until either end closes
		_ = to.Close()
	}
	go carry(c, far)
	go carry(far, c)
	return near
}

// delayedConn adds latency to writes without lowering their rate. The flow control of gRPC
// bounds the bytes that wait here.
type delayedConn struct {
	net.Conn
	delay time.Duration

	mu      sync.Mutex
	waiting [][]byte // oldest first
}

func (d *delayedConn) Write(data []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = append(d.waiting, bytes.Clone(data))
	time.AfterFunc(d.delay, d.sendOldest)
	return len(data), nil
}

// sendOldest keeps the writes in order, whichever of their timers runs first.
func (d *delayedConn) sendOldest() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := d.Conn.Write(d.waiting[0]); err != nil {
		_ = d.Close() // the reader then reports the failure
	}
	d.waiting = d.waiting[1:]
}
