package node

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// startAlone starts a node on free ports, with its disk in memory.
func startAlone(t *testing.T, config Config) *Node {
	t.Helper()
	config.DataDir, config.Listen, config.HTTP, config.MemoryBytes = "data", "127.0.0.1:0", "127.0.0.1:0", MinMemoryBytes
	config.Logger, config.Seams.FS = slog.New(slog.NewTextHandler(io.Discard, nil)), vfs.NewMem()
	n, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func TestACallWithoutCredentialsIsRefusedBeforeItsRequestIsSent(t *testing.T) {
	folder := certs.Folder(filepath.Join(t.TempDir(), "certs"))
	if _, err := folder.Create(certs.Order{Hosts: []string{"127.0.0.1"}, Life: time.Hour}, time.Now()); err != nil {
		t.Fatal(err)
	}
	n := startAlone(t, Config{TLS: folder.Node("127.0.0.1")})
	trust, err := credentials.NewClientTLSFromFile(folder.Admin().CA, "")
	if err != nil {
		t.Fatal(err)
	}
	conn, err := grpc.NewClient(rpc.Target(n.config.Advertise), grpc.WithTransportCredentials(trust))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for service, info := range n.server.GetServiceInfo() {
		for _, method := range info.Methods {
			if strings.HasPrefix(service, "grpc.health.") {
				continue
			}
			call, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, "/"+service+"/"+method.Name)
			if err == nil {
				err = call.RecvMsg(new(pb.MapResponse))
			}
			if status.Code(err) != codes.Unauthenticated {
				t.Errorf("%s of %s gave %v", method.Name, service, err)
			}
		}
	}
}

func TestWithoutTLSPagesAreServedOnlyUnderTheNodesOwnNames(t *testing.T) {
	n := startAlone(t, Config{Advertise: "db1.test:7400", HTTPHosts: []string{"Metrics.test"}})
	code := func(host, page string) int {
		request, response := httptest.NewRequest(http.MethodGet, page, nil), httptest.NewRecorder()
		request.Host = host
		n.http.Handler.ServeHTTP(response, request)
		return response.Code
	}
	for _, host := range []string{"127.0.0.1:7401", "10.1.2.3", "[::1]:7401", "[fe80::1%eth0]:80", "localhost:9999", "LOCALHOST.", "db1.test:7401", "metrics.test", ""} {
		if got := code(host, "/metrics"); got != http.StatusOK {
			t.Errorf("/metrics under %q gives %d", host, got)
		}
	}
	for _, host := range []string{"evil.test:7401", "127.0.0.1.evil.test", "localhost.evil.test", "db1.test.evil.test"} {
		for _, page := range []string{"/", "/metrics", "/api/hot", "/debug/pprof/", "/healthz/../metrics"} {
			if got := code(host, page); got != http.StatusForbidden {
				t.Errorf("%s under %q gives %d", page, host, got)
			}
		}
		if got := code(host, "/healthz"); got != http.StatusOK {
			t.Errorf("a probe under %q gives %d", host, got)
		}
	}
	for _, bad := range []string{"", "*", "*.test", "http://db1.test", "db1.test/", "a b"} {
		config := n.config
		config.HTTPHosts = []string{bad}
		if err := config.Check(); err == nil || !strings.HasPrefix(err.Error(), "--http-hosts") {
			t.Errorf("--http-hosts %q gives %v", bad, err)
		}
	}
}

// Go reads the proxy variables once, so the test runs again in a process that starts with them.
func TestNodesUseNoProxyFromTheEnvironment(t *testing.T) {
	const peerVariable = "HEATSINK_TEST_PEER"
	if peer := os.Getenv(peerVariable); peer != "" {
		conn, err := new(Node).dialer().Dial(peer)
		if err == nil {
			defer func() { _ = conn.Close() }()
			_, err = peerpb.NewMembershipClient(conn).Identify(t.Context(), new(peerpb.IdentifyRequest))
		}
		if err != nil {
			t.Fatal(err)
		}
		return
	}
	proxy := httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	// Go never uses a proxy for "localhost" as it is usually spelt.
	_, port, _ := net.SplitHostPort(startAlone(t, Config{}).config.Advertise)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = []string{"HTTPS_PROXY=" + proxy.URL, peerVariable + "=LocalHost:" + port}
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
