package faultpipe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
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
	line := make([]byte, maxGreetingBytes)
	for i := range line {
		if _, err := io.ReadFull(conn, line[i:i+1]); err != nil {
			return "", "", err
		}
		if line[i] == '\n' {
			name, address, _ = strings.Cut(string(line[:i]), " ")
			return name, address, nil
		}
	}
	return "", "", errors.New("the greeting is too long")
}

// Welcome tells the caller that it is connected.
func Welcome(conn io.Writer) error {
	_, err := conn.Write([]byte{'\n'})
	return err
}
