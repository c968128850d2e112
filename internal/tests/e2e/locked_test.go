//go:build system

package e2e

import (
	"context"
	"crypto/tls"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

const loopback = "127.0.0.1"

// locked is a cluster with TLS, whose kvctl has the admin's certificate.
type locked struct {
	*cluster
	folder certs.Folder
}

func startLocked(t *testing.T, size int, flags ...string) locked {
	t.Helper()
	folder := createCertificates(t)
	c := locked{newCluster(t, size, append(tlsFlags(folder.Node(loopback)), flags...)...), folder}
	admin := folder.Admin()
	c.kvctlEnv = []string{"HEATSINK_TLS_CA=" + admin.CA, "HEATSINK_TLS_CERT=" + admin.Cert, "HEATSINK_TLS_KEY=" + admin.Key}
	c.start()
	return c
}

func createCertificates(t *testing.T) certs.Folder {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "certs")
	(&cluster{t: t}).ok("cert", "create", dir, "--hosts", loopback)
	return certs.Folder(dir)
}

func tlsFlags(files certs.Files) []string {
	return []string{"--tls-ca", files.CA, "--tls-cert", files.Cert, "--tls-key", files.Key}
}

// in returns the same cluster for a subtest.
func (c locked) in(t *testing.T) locked {
	copied := *c.cluster
	copied.t = t
	return locked{&copied, c.folder}
}

// withEnv returns the same cluster with other variables for kvctl.
func (c locked) withEnv(env ...string) locked {
	c = c.in(c.t)
	c.kvctlEnv = env
	return c
}

func (c locked) withToken(secret string) locked {
	return c.withEnv("HEATSINK_TLS_CA="+c.folder.Admin().CA, "HEATSINK_TOKEN="+secret)
}

func (c locked) token(name string, flags ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.ok(slices.Concat([]string{"token", "create", name}, flags)...))
}

func (c locked) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// bearing returns the credentials of a token or, given none, of someone who has only the CA.
func (c locked) bearing(secret string) rpc.Credentials {
	c.t.Helper()
	config, err := client.LoadTLS(c.folder.Admin().CA)
	c.check(err)
	return rpc.Credentials{TLS: config, Token: secret}
}

func (c locked) holding(files certs.Files) rpc.Credentials {
	c.t.Helper()
	own, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	c.check(err)
	credentials := c.bearing("")
	credentials.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil }
	return credentials
}

func (c locked) connect(node *process, credentials rpc.Credentials) *grpc.ClientConn {
	c.t.Helper()
	conn, err := grpc.NewClient(rpc.Target(node.address), append(rpc.DialOptions(), credentials.DialOptions()...)...)
	c.check(err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (c locked) client(secret string) *client.Client {
	return c.dial(client.WithTLS(c.bearing("").TLS), client.WithToken(secret))
}

// ctx bounds calls, so that one that hangs fails its test.
func (c locked) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	return ctx
}

// roles returns the node that runs the controller, and the others.
func (c locked) roles() (controller *process, others []*process) {
	c.t.Helper()
	id := decode[struct{ Controller uint64 }](c.cluster, "status").Controller
	for _, node := range c.nodes {
		if c.liveID(node) == id {
			controller = node
		} else {
			others = append(others, node)
		}
	}
	return controller, others
}

// refuses expects kvctl to fail with an exit code and a message.
func (c locked) refuses(code int, mention string, args ...string) {
	c.t.Helper()
	if ran := c.kvctl(args...); ran.code != code || !strings.Contains(ran.stderr, mention) {
		c.t.Errorf("kvctl %s gave %+v, want exit code %d and %q", strings.Join(args, " "), ran, code, mention)
	}
}

func TestALockedCluster(t *testing.T) {
	c := startLocked(t, 3, "--pprof")
	for _, test := range []struct {
		name string
		run  func(*testing.T, locked)
	}{
		{"every method is guarded", everyMethodIsGuarded},
		{"no call reaches the system tenant", noCallReachesTheSystemTenant},
		{"each operation is checked", eachOperationIsChecked},
		{"routes name no other tenant's keys", routesNameNoOtherTenantsKeys},
		{"only a node is believed to be one", onlyANodeIsBelievedToBeOne},
		{"pages are guarded", pagesAreGuarded},
		{"mistakes are named", mistakesAreNamed},
		{"a node of another CA cannot join", aNodeOfAnotherCACannotJoin},
		{"secrets are kept nowhere", secretsAreKeptNowhere},
		{"revoking ends open streams", revokingEndsOpenStreams},
		{"bench works", benchWorksWithAToken},
		{"a Node.js client works", aNodeJSClientWorks},
		{"tokens hold without a controller", tokensHoldWithoutAController}, // last, since it kills nodes
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c.in(t)) })
	}
}
