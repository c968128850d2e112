package client_test

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

// lockedNode is a cluster of one node with TLS, which keeps its address and its data over restarts.
type lockedNode struct {
	t       *testing.T
	address string
	disk    vfs.FS
	running *node.Node
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCA(t *testing.T) certs.Folder {
	folder := certs.Folder(t.TempDir())
	_, err := folder.Create(certs.Order{Hosts: []string{"127.0.0.1"}, Life: time.Hour}, time.Now())
	succeed(t, err)
	return folder
}

// bundle writes the CAs of some folders to a file.
func bundle(t *testing.T, path string, folders ...certs.Folder) string {
	var all []byte
	for _, folder := range folders {
		one, err := os.ReadFile(folder.Admin().CA)
		succeed(t, err)
		all = append(all, one...)
	}
	succeed(t, os.WriteFile(path, all, 0o600))
	return path
}

func startLocked(t *testing.T, own certs.Folder, trusted ...certs.Folder) *lockedNode {
	n := &lockedNode{t: t, address: "127.0.0.1:0", disk: vfs.NewMem()}
	n.restart(own, trusted...)
	t.Cleanup(func() { succeed(t, n.running.Close()) })
	return n
}

func (n *lockedNode) restart(own certs.Folder, trusted ...certs.Folder) {
	if n.running != nil {
		succeed(n.t, n.running.Close())
	}
	listener, err := new(net.ListenConfig).Listen(n.t.Context(), "tcp", n.address)
	succeed(n.t, err)
	n.address = listener.Addr().String()
	files := own.Node("127.0.0.1")
	files.CA = bundle(n.t, filepath.Join(n.t.TempDir(), "ca.crt"), append(trusted, own)...)
	n.running, err = node.Start(node.Config{
		DataDir: "data", MemoryBytes: 128 << 20, Logger: slog.New(slog.DiscardHandler), TLS: files,
		Seams: node.Seams{FS: n.disk, Listener: listener},
	})
	succeed(n.t, err)
	await(n.t, "the node is ready", n.running.Ready)
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// asAdmin adds to what LoadTLS returns, as a program may.
func asAdmin(t *testing.T, caFile string, admin certs.Folder) *tls.Config {
	config, err := client.LoadTLS(caFile)
	succeed(t, err)
	own, err := tls.LoadX509KeyPair(admin.Admin().Cert, admin.Admin().Key)
	succeed(t, err)
	config = config.Clone()
	config.Certificates = []tls.Certificate{own}
	runtime.GC() // the clone alone has to keep the tie to the file
	return config
}

func TestAClientFollowsTheReplacementOfTheCA(t *testing.T) {
	old, next, caFile := newCA(t), newCA(t), filepath.Join(t.TempDir(), "ca.crt")
	n := startLocked(t, old)
	c, err := client.Dial(t.Context(), []string{n.address}, client.WithTLS(asAdmin(t, bundle(t, caFile, old), old)))
	succeed(t, err)
	defer func() { _ = c.Close() }()
	put := func(patience time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, err := c.Tenant("").Put(ctx, "k", nil)
		return err
	}
	succeed(t, put(20*time.Second))

	bundle(t, caFile, old, next)
	n.restart(next, old)
	succeed(t, put(20*time.Second))

	succeed(t, os.WriteFile(caFile, []byte("-----BEGIN CERT"), 0o600))
	n.restart(next, old)
	succeed(t, put(20*time.Second)) // the last good contents hold

	bundle(t, caFile, old)
	await(t, "the connection that rests on the withdrawn CA is closed", func() bool { return errors.Is(put(time.Second), client.ErrUnavailable) })
	bundle(t, caFile, next)
	succeed(t, put(20*time.Second))
}

func TestFollowingAFileWeakensNoCheck(t *testing.T) {
	own, other := newCA(t), newCA(t)
	n := startLocked(t, own)
	dial := func(address string, config *tls.Config) error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		c, err := client.Dial(ctx, []string{address}, client.WithTLS(config))
		if err == nil {
			err = c.Close()
		}
		return err
	}
	_, port, _ := net.SplitHostPort(n.address)
	if dial("localhost:"+port, asAdmin(t, own.Admin().CA, own)) == nil {
		t.Error("a certificate for another name is accepted")
	}
	config := asAdmin(t, other.Admin().CA, own)
	if dial(n.address, config) == nil {
		t.Error("a certificate of another CA is accepted")
	}
	added, err := os.ReadFile(own.Admin().CA)
	succeed(t, err)
	config.RootCAs.AppendCertsFromPEM(added)
	c, err := client.Dial(t.Context(), []string{n.address}, client.WithTLS(config))
	if err != nil {
		t.Fatalf("a CA that the program has added is not trusted: %v", err)
	}
	succeed(t, c.Close())
}
