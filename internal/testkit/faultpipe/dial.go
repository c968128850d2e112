package faultpipe

import (
	"context"
	"fmt"
	"io"
	"net"
)

const maxGreetingBytes = 256

// Dialer returns a function that connects to an address by way of the harness's
// proxy, to which it gives a name that holds no space.
func Dialer(proxy, name string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", proxy)
		if err != nil {
			return nil, err
		}
		keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
		if _, err = io.WriteString(conn, name+" "+address+"\n"); err == nil {
			_, err = io.ReadFull(conn, make([]byte, 1))
		}
		if !keep() || err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("the proxy did not connect to %s", address)
		}
		return conn, nil
	}
}

// ReadGreeting reads who is calling which address, and not a byte more.
func ReadGreeting(conn io.Reader) (name, address string, err error) {
	_, err = fmt.Fscanln(io.LimitReader(conn, maxGreetingBytes), &name, &address)
	return name, address, err
}

// Welcome tells the caller that it is connected.
func Welcome(conn io.Writer) error {
	_, err := conn.Write([]byte{'\n'})
	return err
}
