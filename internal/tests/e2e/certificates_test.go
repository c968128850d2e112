//go:build system

package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Were kvctl to wait for its timeout, it would say so in place of these messages.
func mistakesAreNamed(t *testing.T, c locked) {
	ca, foreign := "HEATSINK_TLS_CA="+c.folder.Admin().CA, createCertificates(t).Admin()
	secret := c.token("mistakes", "--admin")
	token, byName := "HEATSINK_TOKEN="+secret, "HEATSINK_ENDPOINTS="+strings.Replace(c.nodes[0].address, loopback, "localhost", 1)
	plain := startCluster(t, 1)
	for mention, env := range map[string][]string{
		"uses TLS; give":                  nil,
		"needs a token":                   {ca},
		"not one of this cluster's":       {ca, token + "x"},
		"not from a CA that kvctl":        {token},
		"give the cluster's ca.crt":       {token, "HEATSINK_TLS_CA=" + foreign.CA},
		"client's certificate is refused": {ca, "HEATSINK_TLS_CERT=" + foreign.Cert, "HEATSINK_TLS_KEY=" + foreign.Key},
		"wanted to match localhost":       {ca, token, byName},
		"does not use TLS":                {ca, token, "HEATSINK_ENDPOINTS=" + plain.nodes[0].address},
	} {
		c.withEnv(env...).refuses(3, mention, "status")
		c.withEnv(env...).refuses(3, mention, "put", "melon", "ripe")
	}
	c.withEnv(ca+".missing").refuses(2, "--tls-ca", "status")
	c.withEnv(ca, "HEATSINK_TLS_CERT="+foreign.Cert).refuses(2, "go together", "status")
	locked{cluster: plain}.refuses(3, "without TLS", "token", "create", "early", "--admin")

	saved := filepath.Join(t.TempDir(), "token")
	c.check(os.WriteFile(saved, []byte("\ufeff"+secret+"\r\n"), 0o600))
	c.withEnv(ca, token+"x").ok("status", "--token-file", saved)

	trusting := client.WithTLS(c.bearing("").TLS)
	for mention, test := range map[string]struct {
		options []client.Option
		kind    error
	}{
		"not one of this cluster's": {[]client.Option{trusting, client.WithToken("mistyped")}, client.ErrDenied},
		"unknown authority":         {[]client.Option{client.WithToken(secret)}, client.ErrUnavailable},
		"without TLS":               {nil, client.ErrUnavailable},
		"line break":                {[]client.Option{trusting, client.WithToken("two\nlines")}, client.ErrInvalid},
	} {
		if _, err := client.Dial(c.ctx(), c.endpoints(), test.options...); !errors.Is(err, test.kind) || !strings.Contains(err.Error(), mention) {
			t.Errorf("Dial gives %v, want %v with %q", err, test.kind, mention)
		}
	}
}

func aNodeOfAnotherCACannotJoin(t *testing.T, c locked) {
	join := []string{"--join", c.nodes[0].address}
	impostor := newProcess(t, append(join, tlsFlags(c.folder.Admin())...)...)
	impostor.start()
	if code := impostor.wait(); code != 1 || !strings.Contains(impostor.log(), "lacks OU=heatsink-node") {
		t.Errorf("with the admin's certificate, kvd exits with %d: %s", code, impostor.log())
	}

	// It trusts the cluster, but the cluster does not trust it.
	files := createCertificates(t).Node(loopback)
	c.concatenate(files.CA, files.CA, c.folder.Admin().CA)
	stranger := newProcess(t, append(join, tlsFlags(files)...)...)
	stranger.start()
	eventually(t, "it says why it cannot join", func() bool { return strings.Contains(stranger.log(), "certificate is refused") })
	if nodes := decode[[]listedNode](c.cluster, "node", "list"); len(nodes) != len(c.nodes) {
		t.Errorf("the nodes are %v", nodes)
	}
}

// concatenate replaces a file in one step.
func (c locked) concatenate(to string, from ...string) {
	c.t.Helper()
	var all []byte
	for _, path := range from {
		data, err := os.ReadFile(path)
		c.check(err)
		all = append(all, data...)
	}
	c.check(os.WriteFile(to+".new", all, 0o600))
	c.check(os.Rename(to+".new", to))
}

func (c locked) awaitLogged(text string, times int) {
	c.t.Helper()
	for _, node := range c.nodes {
		eventually(c.t, node.address+" has logged "+text, func() bool { return strings.Count(node.log(), text) >= times })
	}
}

// countUp increments a counter until stop, which returns how many times it did.
func countUp(t *testing.T, ctx context.Context, tenant client.Tenant) (stop func() int) {
	var counter sync.WaitGroup
	running, cancel := context.WithCancel(ctx)
	count := 0
	counter.Go(func() {
		for ; running.Err() == nil; count++ {
			if _, err := tenant.Increment(ctx, "count", 1); err != nil {
				t.Errorf("increment %d: %v", count, err)
				return
			}
		}
	})
	stop = func() int {
		cancel()
		counter.Wait()
		return count
	}
	t.Cleanup(func() { stop() })
	return stop
}

func TestTheCAIsReplacedUnderLoadWithoutARestart(t *testing.T) {
	c, next := startLocked(t, 3), createCertificates(t)
	live := c.folder.Node(loopback)
	secret := c.token("counter", "--write", "shop")
	c.concatenate(live.CA, live.CA, next.Admin().CA)
	c.awaitLogged("reloaded the certificates", 1)
	stop := countUp(t, c.ctx(), c.client(secret).Tenant("shop"))
	oldAdmin := pb.NewAdminClient(c.connect(c.nodes[0], c.holding(c.folder.Admin())))
	events, err := oldAdmin.Events(c.ctx(), &pb.EventsRequest{Follow: true})
	c.check(err)
	_, err = events.Recv()
	c.check(err)

	c.concatenate(live.Key, next.Node(loopback).Key)
	c.awaitLogged("the last good ones stay in force", 1)
	c.ok("status")
	c.concatenate(live.Cert, next.Node(loopback).Cert)
	c.awaitLogged("reloaded the certificates", 2)
	renewed := locked{c.withEnv().cluster, next}
	renewed.kvctlFlags = tlsFlags(next.Admin())
	for _, node := range c.nodes {
		renewed.ok("status", "--endpoints", node.address)
		renewed.page(renewed.bearing(""), "https://"+node.httpAddress+"/healthz")
	}

	c.concatenate(live.CA, next.Admin().CA)
	c.awaitLogged("reloaded the certificates", 3)
	if err := drain(events); status.Code(err) != codes.Unavailable {
		t.Errorf("the old admin's stream ends with %v", err)
	}
	c.refuses(3, "certificate is refused", "status")
	renewed.awaitHealthy()
	count := stop()
	if got := strings.TrimSpace(renewed.ok("get", "--tenant", "shop", "count")); count == 0 || got != strconv.Itoa(count) {
		t.Errorf("%d increments have left %s", count, got)
	}
}

func TestANodeRefusesACertificateForAnotherHost(t *testing.T) {
	dir := t.TempDir()
	(&cluster{t: t}).ok("cert", "create", dir, "--hosts", "db1")
	node := newProcess(t, tlsFlags(certs.Folder(dir).Node("db1"))...)
	node.start()
	if code := node.wait(); code != 1 || !strings.Contains(node.log(), "--advertise") {
		t.Errorf("kvd exits with %d: %s", code, node.log())
	}
	if _, err := os.Stat(node.dataDir); err == nil {
		t.Error("it has left a data directory")
	}
}
