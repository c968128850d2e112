package client_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
)

// endpoints is a cluster of one node, which all tests and examples share.
var endpoints []string

// TestMain also checks that nothing is left running once every client is closed.
func TestMain(m *testing.M) {
	n, address, err := startNode()
	if err != nil {
		log.Fatal(err)
	}
	endpoints = []string{address}
	code := m.Run()
	if err := errors.Join(n.Close(), goleak.Find()); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func startNode() (*node.Node, string, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	n, err := node.Start(node.Config{
		DataDir: "data", MemoryBytes: 128 << 20, Logger: slog.New(slog.DiscardHandler),
		Seams: node.Seams{FS: vfs.NewMem(), Listener: listener},
	})
	for deadline := time.Now().Add(30 * time.Second); err == nil && !n.Ready(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			err = errors.New("the node did not become ready")
		}
	}
	return n, listener.Addr().String(), err
}

// connect is for the examples.
func connect() *client.Client {
	c, err := client.Dial(context.Background(), endpoints)
	if err != nil {
		log.Fatal(err)
	}
	return c
}
