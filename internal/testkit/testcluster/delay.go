package testcluster

import (
	"bytes"
	"context"
	"net"
	"time"
)

// delayedConn adds latency to writes without lowering their rate, until its
// queue is full.
type delayedConn struct {
	net.Conn
	delay time.Duration
	queue chan delayedWrite
	open  context.Context
	close context.CancelFunc
}

type delayedWrite struct {
	due  time.Time
	data []byte
}

func delayed(c net.Conn, delay time.Duration) net.Conn {
	d := &delayedConn{Conn: c, delay: delay, queue: make(chan delayedWrite, 1024)}
	d.open, d.close = context.WithCancel(context.Background())
	go d.deliver()
	return d
}

func (d *delayedConn) Write(data []byte) (int, error) {
	select {
	case d.queue <- delayedWrite{due: time.Now().Add(d.delay), data: bytes.Clone(data)}:
		return len(data), nil
	case <-d.open.Done():
		return 0, net.ErrClosed
	}
}

func (d *delayedConn) deliver() {
	defer d.close()
	for {
		select {
		case write := <-d.queue:
			time.Sleep(time.Until(write.due))
			if _, err := d.Conn.Write(write.data); err != nil {
				return
			}
		case <-d.open.Done():
			return
		}
	}
}

func (d *delayedConn) Close() error {
	d.close()
	return d.Conn.Close()
}
